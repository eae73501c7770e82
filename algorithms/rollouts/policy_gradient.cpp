#include "algorithms/rollouts/policy_gradient.h"

#include "algorithms/rollouts/rewards.h"
#include "algorithms/training_call.h"

namespace reins {
namespace {

// Previous log-probs are under the weights that the step starts with, whichever weights wrote the batch. So a single
// optimizer step gives them by its own forward pass, unless it drops activations.
bool LossNeedsPrevious(const JobConfig& config, int64_t training_calls) {
  const TrainingSettings& training = config.policy.training;
  if (training_calls == 0 || std::get<PolicyLossSettings>(training.loss).force_on_policy_ratio) return false;
  return training_calls * config.rollout.SamplesPerStep() > config.policy.train_global_batch_size ||
         (training.lora && training.lora->dropout > 0);
}

}  // namespace

bool ScoresPrevious(const JobConfig& config, int64_t training_calls) {
  return config.rollout.seq_logprob_error_threshold || config.advantages.reward_kl ||
         LossNeedsPrevious(config, training_calls);
}

Metrics AddLogProbs(const JobConfig& config, const Groups& groups, int64_t training_calls, Batch& batch,
                    Timings& timings) {
  const auto score = [&](const char* column, ScoringGroup& model) {
    const auto timed = timings.Time(phase::kLogProbs);
    batch.per_token.emplace(column, model.Score(batch));
  };
  const std::optional<double> threshold = config.rollout.seq_logprob_error_threshold;
  const bool kl_in_reward = config.advantages.reward_kl.has_value();
  if (ScoresPrevious(config, training_calls)) score(column::kPreviousLogProb, *groups.policy);
  if (kl_in_reward || (training_calls > 0 && config.NeedsReference())) {
    score(column::kReferenceLogProb, *groups.reference);
  }
  return threshold ? MaskMismatched(batch, threshold) : Metrics{};
}

Metrics TrainPolicy(const JobConfig& config, TrainingGroup& policy, const OptimizerRates& rates, Batch& batch,
                    Timings& timings) {
  const auto timed = timings.Time(phase::kTraining);
  auto [scores, metrics] = TrainOn(policy, batch, config.policy.train_global_batch_size, rates);
  batch.per_token.try_emplace(column::kPreviousLogProb, std::move(scores));
  if (!config.rollout.seq_logprob_error_threshold) metrics.merge(MaskMismatched(batch, std::nullopt));
  for (const char* extreme :
       {"probs_ratio_min", "probs_ratio_max", "probs_ratio_clamped_min", "probs_ratio_clamped_max"}) {
    metrics.try_emplace(extreme, -1);  // NeMo RL's value when no token is valid.
  }
  return metrics;
}

}  // namespace reins
