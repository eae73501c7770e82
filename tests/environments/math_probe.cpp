// Lets the Python tests drive the math environment.
// Answers each line [reply, truth] on standard input with a line [reward, extracted answer, truth is a number].
// With the argument "dapo" it uses DAPO's checker.

#include <iostream>
#include <nlohmann/json.hpp>

#include "environments/environment.h"
#include "spec/config/job_config.h"

int main(int argc, char** argv) {
  using reins::Json;
  reins::EnvConfig config;
  if (argc > 1 && std::string_view(argv[1]) == "dapo") config.math_verifier = reins::MathVerifier::kDapoMathVerify;
  const auto environment = reins::MakeEnvironment(config);
  std::ios::sync_with_stdio(false);
  for (std::string line; std::getline(std::cin, line);) {
    const Json pair = Json::parse(line);
    const std::string truth = pair[1];
    const reins::Conversation conversation{{{"assistant", pair[0]}}, {.ground_truth = truth}};
    const reins::Feedback feedback = environment->Step({&conversation, 1})[0];
    const bool is_number = !environment->ReviewTruths({&truth, 1});
    std::cout << Json{feedback.reward, feedback.extracted_answer.value_or(""), is_number} << '\n';
  }
}
