#include "algorithms/rollouts/learning_watch.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

namespace reins {
namespace {

// A critic's errors make advantages out of any rewards, so there only the rewards tell.
bool Teaches(const Batch& batch, Estimator estimator) {
  if (estimator == Estimator::kGae) {
    const auto [least, most] = std::ranges::minmax(batch.per_sample.at(column::kReward));
    return least < most;
  }
  return std::ranges::any_of(batch.per_token.at(column::kAdvantage), [](float advantage) { return advantage != 0; });
}

bool AllWereCutOff(const Rollout& rollout) {
  return std::ranges::any_of(rollout.replies, &Reply::truncated) &&
         std::ranges::all_of(rollout.replies, [](const Reply& reply) { return reply.truncated || reply.turns == 0; });
}

}  // namespace

std::string LearningWatch::Review(const Rollout& rollout) {
  if (config_.bench || !rollout.batch.per_token.contains(column::kAdvantage)) return "";
  ++steps_;
  has_learnt_ = has_learnt_ || Teaches(rollout.batch, config_.advantages.estimator);
  truncated_steps_ = AllWereCutOff(rollout) ? truncated_steps_ + 1 : 0;

  // It comes first, since a response that is cut off before its answer earns nothing.
  if (truncated_steps_ == kStepsToJudge && !std::exchange(told_of_truncation_, true)) {
    return absl::StrCat("every response of the last ", kStepsToJudge, " steps was cut off at its length limit. ",
                        "If they need more room, raise policy.generation.max_new_tokens and ",
                        "policy.max_total_sequence_length");
  }
  if (steps_ != kStepsToJudge || has_learnt_) return "";
  const std::string opening = absl::StrCat("the rewards have taught nothing in ", kStepsToJudge, " steps, since ");
  if (rollout.group_size == 1 && config_.advantages.estimator != Estimator::kGae) {
    return absl::StrCat(opening, "a prompt's only response has no other to be compared with. Raise ",
                        AlgorithmName(config_.algorithm), ".num_generations_per_prompt");
  }
  return absl::StrCat(opening, "all responses to a prompt earned the same. The task may be too hard or too easy, or ",
                      "the reward may not find the answers: read the log folder's train_data files, and try them ",
                      "with `reins grade`");
}

}  // namespace reins
