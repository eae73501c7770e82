// A Bradley-Terry reward model: one score after a conversation's last token, higher for the chosen than the rejected.

#include "algorithms/supervised/supervised_algorithm.h"

namespace reins {
namespace {

class RewardModel final : public SupervisedAlgorithm {
 public:
  using SupervisedAlgorithm::SupervisedAlgorithm;

  static Objective DescribeObjective() {
    return {.other_means = {"accuracy", "rewards_chosen_mean", "rewards_rejected_mean"}};
  }

 private:
  Batch MakeBatch(std::span<const Example> pairs, Timings& /*timings*/) const override {
    return PackExamples(pairs, LossReads::kLastToken);
  }
};

}  // namespace

AlgorithmEntry RewardModelEntry() { return SupervisedEntry<RewardModel>(); }

}  // namespace reins
