// Group Relative Policy Optimization: sample a group of responses to each question, and move the policy towards those
// that earned more than their peers.

#include "algorithms/advantages.h"
#include "algorithms/algorithm.h"
#include "algorithms/rollout.h"
#include "algorithms/rollout_metrics.h"
#include "algorithms/training_call.h"

namespace reins {
namespace {

void MaskTruncated(Rollout& rollout) {
  std::vector<float>& mask = rollout.batch.per_sample.at(column::kSampleMask);
  for (size_t i = 0; i < mask.size(); ++i) {
    if (rollout.replies[i].Truncated()) mask[i] = 0;
  }
}

class Grpo final : public TrainingAlgorithm {
 public:
  Grpo(const PreparedJob& job, const Groups& groups)
      : config_(job.config.grpo),
        policy_(job.config.policy),
        total_steps_(job.steps),
        needs_reference_(job.config.NeedsReference()),
        groups_(groups),
        rollouts_(job, *groups.generation, config_.seed) {}

  Report Step(int64_t step, std::span<const int64_t> rows, Timings& timings) override {
    const auto rollout =
        std::make_shared<Rollout>(rollouts_.ForTraining(step, rows, config_.num_generations_per_prompt, timings));
    if (config_.overlong_filtering) MaskTruncated(*rollout);
    Batch& batch = rollout->batch;

    Metrics metrics = RolloutMetrics(*rollout);
    AddLogProbs(batch, timings);
    metrics.merge(AddAdvantages(batch, timings));
    metrics.merge(Train(step, batch, timings));
    metrics.merge(MismatchMetrics(batch));
    return {std::move(metrics), rollout};
  }

  Report Validate(int64_t step, Timings& timings) override {
    const auto rollout = std::make_shared<Rollout>(rollouts_.ForValidation(step, config_.validation, timings));
    return {ValidationMetrics(*rollout), rollout};
  }

 private:
  void AddLogProbs(Batch& batch, Timings& timings) const {
    const auto timed = timings.Time(phase::kLogProbs);
    // A single optimizer step sees the very weights that wrote the batch, so its own forward pass gives these.
    if (std::ssize(batch.samples) > policy_.train_global_batch_size) {
      batch.per_token.emplace(column::kPreviousLogProb, groups_.policy->Score(batch));
    }
    if (needs_reference_) batch.per_token.emplace(column::kReferenceLogProb, groups_.reference->Score(batch));
  }

  Metrics AddAdvantages(Batch& batch, Timings& timings) const {
    const auto timed = timings.Time(phase::kAdvantages);
    std::vector<int32_t> groups;
    groups.reserve(batch.samples.size());
    for (const Sample& sample : batch.samples) groups.push_back(sample.prompt);
    const Advantages advantages = GroupAdvantages(batch.per_sample.at(column::kReward), groups, config_.advantages);

    std::vector<float>& per_token = batch.per_token[column::kAdvantage];
    for (size_t i = 0; i < batch.samples.size(); ++i) {
      per_token.insert(per_token.end(), batch.samples[i].tokens.size(),
                       ClipAdvantage(advantages.values[i], config_.advantages));
    }
    return AdvantageMetrics(batch, advantages);
  }

  Metrics Train(int64_t step, Batch& batch, Timings& timings) const {
    const auto timed = timings.Time(phase::kTraining);
    Accumulated trained = TrainOn(*groups_.policy, batch, policy_.train_global_batch_size,
                                  RatesAt(policy_.schedule, step - 1, total_steps_));
    batch.per_token.try_emplace(column::kPreviousLogProb, std::move(trained.scores));
    for (const char* extreme :
         {"probs_ratio_min", "probs_ratio_max", "probs_ratio_clamped_min", "probs_ratio_clamped_max"}) {
      trained.metrics.try_emplace(extreme, -1);  // NeMo RL's value when no token is valid.
    }
    return trained.metrics;
  }

  const GrpoConfig& config_;
  const PolicyConfig& policy_;
  int64_t total_steps_;
  bool needs_reference_;
  Groups groups_;
  RolloutSource rollouts_;
};

LoopSettings GrpoLoopSettings(const JobConfig& job) {
  const GrpoConfig& grpo = job.grpo;
  return {.rows_per_step_key = "grpo.num_prompts_per_step",
          .rows_per_step = grpo.num_prompts_per_step,
          .max_epochs = grpo.max_num_epochs,
          .max_steps = grpo.max_num_steps,
          .seed = grpo.seed,
          .validation = grpo.validation};
}

std::unique_ptr<TrainingAlgorithm> MakeGrpo(const PreparedJob& job, const Groups& groups) {
  return std::make_unique<Grpo>(job, groups);
}

}  // namespace

AlgorithmEntry GrpoEntry() { return {GrpoLoopSettings, MakeGrpo}; }

}  // namespace reins
