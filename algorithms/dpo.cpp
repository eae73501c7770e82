// Direct Preference Optimization: make the chosen reply likelier, relative to the starting model, than the rejected
// one.

#include "algorithms/supervised/supervised_algorithm.h"

namespace reins {
namespace {

class Dpo final : public SupervisedAlgorithm {
 public:
  using SupervisedAlgorithm::SupervisedAlgorithm;

  static Objective DescribeObjective() {
    return {.other_means = {"accuracy", "rewards_chosen_mean", "rewards_rejected_mean", "preference_loss", "sft_loss"}};
  }

 private:
  Batch MakeBatch(std::span<const Example> pairs, Timings& timings) const override {
    Batch batch = PackExamples(pairs, LossReads::kTrainedTokens);
    const auto timed = timings.Time(phase::kLogProbs);
    batch.per_token.emplace(column::kReferenceLogProb, groups().reference->Score(batch));
    return batch;
  }
};

}  // namespace

AlgorithmEntry DpoEntry() { return SupervisedEntry<Dpo>(); }

}  // namespace reins
