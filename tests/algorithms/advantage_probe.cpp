// Lets the Python tests drive rewards, advantages and evaluation scores. Answers each line on standard input:
//   {recipe, groups, lengths, truncated, per_sample, per_token} with {per_sample, per_token, metrics}
//   {answers, correct, k}                                       with [pass@k, cons@k]

#include <iostream>
#include <nlohmann/json.hpp>

#include "algorithms/rollouts/advantages.h"
#include "algorithms/rollouts/eval_scores.h"
#include "algorithms/rollouts/rewards.h"

namespace reins {
namespace {

Json Process(const Json& request) {
  const JobConfig config = ParseJobConfig(request["recipe"].dump());
  Rollout rollout;
  Batch& batch = rollout.batch;
  for (size_t i = 0; i < request["groups"].size(); ++i) {
    batch.samples.push_back({request["groups"][i], Tokens(request["lengths"][i].get<size_t>())});
    rollout.replies.push_back({.first_turn_tokens = request["lengths"][i], .truncated = request["truncated"][i]});
  }
  request["per_sample"].get_to(batch.per_sample);
  request["per_token"].get_to(batch.per_token);

  ScaleRewards(batch, config.rollout);
  ShapeRewards(rollout, config.rollout);
  MaskTruncated(rollout, config.rollout);
  const Metrics metrics = MaskMismatched(batch, config.rollout.seq_logprob_error_threshold);
  AddAdvantages(batch, config.advantages);
  ClipAdvantages(batch, config.advantages);
  return {{"per_sample", batch.per_sample}, {"per_token", batch.per_token}, {"metrics", metrics}};
}

Json Score(const Json& request) {
  std::vector<GradedAnswer> attempts;
  for (const Json& answer : request["answers"]) {
    attempts.push_back({answer.is_null() ? std::nullopt : std::optional(answer.get<std::string>()),
                        request["correct"][attempts.size()]});
  }
  return {PassAtK(attempts, request["k"]), ConsAtK(attempts, request["k"])};
}

}  // namespace
}  // namespace reins

int main() {
  for (std::string line; std::getline(std::cin, line);) {
    const reins::Json request = reins::Json::parse(line);
    std::cout << (request.contains("k") ? reins::Score(request) : reins::Process(request)) << '\n';
  }
}
