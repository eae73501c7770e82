// Proximal Policy Optimization: a critic predicts the reward to come before each token, and the policy moves towards
// the tokens that did better than predicted, as far as its clipped ratio allows.

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "algorithms/rollouts/advantages.h"
#include "algorithms/rollouts/batch_columns.h"
#include "algorithms/rollouts/policy_gradient.h"
#include "algorithms/rollouts/rollout_algorithm.h"
#include "algorithms/rollouts/rollout_metrics.h"
#include "algorithms/training_call.h"
#include "base/error.h"

namespace reins {
namespace {

// The share of the returns' variance that the values account for.
double ExplainedVariance(Metrics& critic) {
  const double returns = critic["returns_mean"];
  const double bias = returns - critic["values_mean"];
  return 1 - ((critic["residual_sq_mean"] - (bias * bias)) /
              std::max(critic["returns_sq_mean"] - (returns * returns), 1e-8));
}

void RequireSurvivors(const Batch& batch, const Metrics& masking, bool async) {
  const auto masked = masking.find("num_masked_seqs_by_logprob_error");
  if (masked == masking.end() || masked->second == 0) return;
  const LossMask mask(batch);
  for (size_t sample = 0; sample < batch.samples.size(); ++sample) {
    if (mask.Count(sample) > 0) return;
  }
  throw Error(
      absl::StrCat("ppo.seq_logprob_error_threshold masked every sample of the step. The smallest error was ",
                   masking.at("min_seq_mult_prob_error"), ": raise the threshold above that",
                   async ? ", or lower max_trajectory_age_steps, since the error grows with a sample's age" : ""));
}

class Ppo final : public RolloutAlgorithm {
 public:
  using RolloutAlgorithm::RolloutAlgorithm;

 private:
  Metrics Learn(int64_t step, Batch& batch, Timings& timings) override {
    const std::optional<TrainedModelConfig>& critic = config().value;
    const int64_t epochs = config().ppo.ppo_epochs;
    const int64_t policy_step = step - config().ppo.policy_training_start_step;  // Up to 0, the critic warms up.

    if (critic) {
      const auto timed = timings.Time(phase::kValueInference);
      batch.per_token.emplace(column::kPreviousValue, groups().value->Score(batch));
    }
    Metrics metrics = AddLogProbs(config(), groups(), policy_step > 0 ? epochs : 0, batch, timings);
    RequireSurvivors(batch, metrics, config().rollout.async.has_value());
    {
      const auto timed = timings.Time(phase::kAdvantages);
      AddAdvantages(batch, config().advantages);
      ClipAdvantages(batch, config().advantages);
      metrics.merge(AdvantageMetrics(batch, LossMask(batch)));
    }

    Metrics last_epoch;
    for (int64_t epoch = 0; epoch < epochs; ++epoch) {
      const auto rates = [&](const TrainedModelConfig& model, int64_t its_step) {
        return RatesAt(model.schedule, ((its_step - 1) * epochs) + epoch, total_steps() * epochs);
      };
      last_epoch = critic ? TrainCritic(*critic, rates(*critic, step), batch, timings) : Metrics{};
      if (policy_step <= 0) continue;
      last_epoch.merge(TrainPolicy(config(), *groups().policy, rates(config().policy, policy_step), batch, timings));
    }
    metrics.merge(last_epoch);
    return metrics;
  }

  Metrics TrainCritic(const TrainedModelConfig& critic, const OptimizerRates& rates, const Batch& batch,
                      Timings& timings) const {
    const auto timed = timings.Time(phase::kValueTraining);
    Metrics trained = TrainOn(*groups().value, batch, critic.train_global_batch_size, rates).metrics;
    trained.insert({{"explained_var", ExplainedVariance(trained)}, {"values_min", 0}, {"values_max", 0}});
    Metrics metrics;
    for (const auto& [name, value] : trained) metrics["critic/" + name] = value;
    return metrics;
  }
};

LoopSettings PpoLoopSettings(const JobConfig& config) {
  LoopSettings settings = RolloutLoopSettings(config);
  settings.warm_up_steps = config.ppo.policy_training_start_step;
  return settings;
}

}  // namespace

AlgorithmEntry PpoEntry() { return RolloutEntry<Ppo>(PpoLoopSettings); }

}  // namespace reins
