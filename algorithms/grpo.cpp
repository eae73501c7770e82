// Group Relative Policy Optimization: sample a group of responses to each question, and move the policy towards those
// that earned more than their peers. DAPO, GSPO, CISPO, Reinforce++, ProRL and GDPO are settings of its sampling, its
// advantages and its loss.

#include "algorithms/rollouts/advantages.h"
#include "algorithms/rollouts/policy_gradient.h"
#include "algorithms/rollouts/rollout_algorithm.h"
#include "algorithms/rollouts/rollout_metrics.h"

namespace reins {
namespace {

class Grpo final : public RolloutAlgorithm {
 public:
  using RolloutAlgorithm::RolloutAlgorithm;

 private:
  Metrics Learn(int64_t step, Batch& batch, Timings& timings) override {
    Metrics metrics = AddLogProbs(config(), groups(), /*training_calls=*/1, batch, timings);
    metrics.merge(CompareWithinGroups(batch, timings));
    const OptimizerRates rates = RatesAt(config().policy.schedule, step - 1, total_steps());
    metrics.merge(TrainPolicy(config(), *groups().policy, rates, batch, timings));
    return metrics;
  }

  Metrics CompareWithinGroups(Batch& batch, Timings& timings) const {
    const auto timed = timings.Time(phase::kAdvantages);
    AddAdvantages(batch, config().advantages);
    Metrics metrics = GroupMetrics(batch, config().advantages);
    ClipAdvantages(batch, config().advantages);
    metrics.merge(AdvantageMetrics(batch, LossMask(batch, /*masked_samples_too=*/true)));
    return metrics;
  }
};

}  // namespace

AlgorithmEntry GrpoEntry() { return RolloutEntry<Grpo>(); }

}  // namespace reins
