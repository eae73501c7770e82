// Supervised fine-tuning: raise the log-probs of the assistant's tokens in given conversations.

#include "algorithms/supervised/supervised_algorithm.h"

namespace reins {
namespace {

class Sft final : public SupervisedAlgorithm {
 public:
  using SupervisedAlgorithm::SupervisedAlgorithm;

  static Objective DescribeObjective() { return {.validation_loss = "val_loss", .mean_over = "global_valid_toks"}; }

 private:
  Batch MakeBatch(std::span<const Example> conversations, Timings& /*timings*/) const override {
    return PackExamples(conversations, LossReads::kTrainedTokens);
  }
};

}  // namespace

AlgorithmEntry SftEntry() { return SupervisedEntry<Sft>(); }

}  // namespace reins
