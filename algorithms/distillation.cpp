// On-policy distillation: the student writes responses, and at each of their tokens moves towards what a teacher would
// have predicted there. Rewards only measure progress.

#include "algorithms/rollouts/rollout_algorithm.h"
#include "algorithms/training_call.h"

namespace reins {
namespace {

class Distillation final : public RolloutAlgorithm {
 public:
  using RolloutAlgorithm::RolloutAlgorithm;

 private:
  // The teacher runs inside the training call, so its logits never leave the workers.
  Metrics Learn(int64_t step, Batch& batch, Timings& timings) override {
    const auto timed = timings.Time(phase::kTraining);
    const PolicyConfig& student = config().policy;
    const OptimizerRates rates = RatesAt(student.schedule, step - 1, total_steps());
    return TrainOn(*groups().policy, batch, student.train_global_batch_size, rates).metrics;
  }
};

}  // namespace

AlgorithmEntry DistillationEntry() { return RolloutEntry<Distillation>(); }

}  // namespace reins
