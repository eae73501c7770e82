#include "algorithms/rollouts/rewards.h"

#include <algorithm>
#include <cmath>

#include "algorithms/rollouts/batch_columns.h"
#include "algorithms/summary.h"
#include "base/parallel.h"

namespace reins {
namespace {

void Scale(const RewardScaling& scaling, std::vector<float>& rewards) {
  for (float& reward : rewards) {
    const double share = (reward - scaling.source_min) / (scaling.source_max - scaling.source_min);
    reward = static_cast<float>(std::lerp(scaling.target_min, scaling.target_max, std::clamp(share, 0.0, 1.0)));
  }
}

// 0 until the buffer starts, `penalty` at its end, and growing on from there.
double PenaltyFor(int64_t length, const OverlongPenalty& overlong) {
  const int64_t excess = std::max<int64_t>(0, length - (overlong.max_response_length - overlong.buffer_length));
  return overlong.penalty * static_cast<double>(excess) / static_cast<double>(overlong.buffer_length);
}

void AddErrors(const Summary& errors, const std::string& suffix, Metrics& metrics) {
  metrics["min_seq_mult_prob_error" + suffix] = errors.min;
  metrics["mean_seq_mult_prob_error" + suffix] = errors.Mean();
  metrics["max_seq_mult_prob_error" + suffix] = errors.max;
}

}  // namespace

void ScaleRewards(Batch& batch, const RolloutConfig& config) {
  if (!config.reward_scaling) return;
  Scale(*config.reward_scaling, batch.per_sample.at(column::kReward));
  for (const std::string& part : RewardParts(batch)) Scale(*config.reward_scaling, batch.per_sample.at(part));
}

void ShapeRewards(Rollout& rollout, const RolloutConfig& config) {
  std::vector<float>& rewards = rollout.batch.per_sample.at(column::kReward);
  for (size_t i = 0; i < rewards.size(); ++i) {
    if (config.stop_properly_penalty_coef && rollout.replies[i].truncated) {
      rewards[i] *= static_cast<float>(*config.stop_properly_penalty_coef);
    }
    if (config.overlong_penalty) {
      rewards[i] -= static_cast<float>(PenaltyFor(rollout.replies[i].first_turn_tokens, *config.overlong_penalty));
    }
  }
}

void MaskTruncated(Rollout& rollout, const RolloutConfig& config) {
  if (!config.overlong_filtering) return;
  std::vector<float>& mask = rollout.batch.per_sample.at(column::kSampleMask);
  for (size_t i = 0; i < mask.size(); ++i) {
    if (rollout.replies[i].truncated) mask[i] = 0;
  }
}

Metrics MaskMismatched(Batch& batch, std::optional<double> threshold) {
  const LossMask valid(batch);
  const std::vector<float>& generation = batch.per_token.at(column::kGenerationLogProb);
  const std::vector<float>& previous = batch.per_token.at(column::kPreviousLogProb);
  std::vector<Summary> errors(batch.samples.size());
  ForEachInParallel(errors.size(), [&](size_t i) {
    Summary error;
    valid.ForEach(i,
                  [&](int64_t t) { error.Add(std::exp(std::abs(static_cast<double>(generation[t]) - previous[t]))); });
    errors[i] = error;
  });

  Summary all;
  Summary kept;
  Summary masked_correct;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    const Summary& error = errors[i];
    if (error.count == 0) continue;
    all.Add(error.Mean());
    if (threshold && error.Mean() > *threshold) {
      batch.per_sample.at(column::kSampleMask)[i] = 0;
      masked_correct.Add(batch.per_sample.at(column::kReward)[i] == 1 ? 1 : 0);
    } else {
      kept.Add(error.Mean());
    }
  }
  Metrics metrics{{"num_masked_seqs_by_logprob_error", masked_correct.count},
                  {"masked_correct_pct", masked_correct.Mean()}};
  AddErrors(all, "", metrics);
  AddErrors(kept, "_after_mask", metrics);
  return metrics;
}

}  // namespace reins
