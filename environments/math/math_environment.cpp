#include "environments/math/math_environment.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "environments/math/candidates.h"
#include "environments/math/dapo.h"
#include "environments/math/extraction.h"
#include "environments/math/truth.h"

namespace reins {

std::string AssistantText(const Conversation& conversation) {
  std::string text;
  for (const ChatMessage& message : conversation.messages) {
    if (message.role == "assistant") text += message.content;
  }
  return text;
}

Feedback Verdict(bool correct, std::optional<std::string> answer) {
  return {
      .reward = correct ? 1.0F : 0.0F,
      .observation = {.role = "environment", .content = correct ? "Environment: correct" : "Environment: incorrect"},
      .extracted_answer = std::move(answer)};
}

Feedback MathEnvironment::Grade(const Conversation& conversation) const {
  const std::string reply = AssistantText(conversation);
  if (verifier_ == MathVerifier::kDapoMathVerify) {
    const std::optional<std::string> answer = FindDapoAnswer(reply);
    return Verdict(answer == NormalizeDapoAnswer(conversation.metadata.ground_truth), answer);
  }
  const Truth truth(conversation.metadata.ground_truth);
  std::vector<std::string> answers;
  if (verifier_ == MathVerifier::kHfMathVerify) {
    answers = ExtractAnswers(reply, truth.type());
  } else if (const std::string_view number = FindLastNumber(reply); !number.empty()) {
    answers.emplace_back(number);
  }
  return Verdict(truth.Matches(answers), answers.empty() ? std::nullopt : std::optional(absl::StrJoin(answers, ", ")));
}

std::vector<Feedback> MathEnvironment::Step(std::span<const Conversation> conversations) const {
  std::vector<Feedback> feedback;
  feedback.reserve(conversations.size());
  for (const Conversation& conversation : conversations) feedback.push_back(Grade(conversation));
  return feedback;
}

std::optional<std::string> MathEnvironment::ReviewTruths(std::span<const std::string> truths) const {
  if (verifier_ == MathVerifier::kDapoMathVerify) return std::nullopt;  // It reads every truth as text.
  const auto is_text = [](const std::string& truth) { return Truth(truth).type() == AnswerType::kText; };
  const auto first = std::ranges::find_if(truths, is_text);
  if (first == truths.end()) return std::nullopt;
  return absl::StrCat(std::count_if(first, truths.end(), is_text), " of ", truths.size(),
                      " ground truths are not numbers, such as '", first->substr(0, 60), "'. ",
                      verifier_ == MathVerifier::kLastNumber
                          ? "With env.math.math_verify_impl: last_number, no reply can match them."
                          : "They are compared as text, so a right answer written another way scores 0.");
}

}  // namespace reins
