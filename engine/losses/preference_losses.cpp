// Bradley-Terry losses on pairs of samples, chosen then rejected.

#include "engine/losses/loss.h"

namespace reins {
namespace {

Tensor Chosen(const Tensor& per_sample) { return per_sample.view({-1, 2}).select(1, 0); }
Tensor Rejected(const Tensor& per_sample) { return per_sample.view({-1, 2}).select(1, 1); }

Tensor MeanOverPairs(const ScoredTokens& tokens, const Tensor& per_pair) {
  return (per_pair * Chosen(tokens.SampleWeight())).sum() * 2;
}

Tensor BradleyTerry(const ScoredTokens& tokens, const Tensor& rewards) {
  return -MeanOverPairs(tokens, at::log_sigmoid(Chosen(rewards) - Rejected(rewards)));
}

LossMetrics DescribeRewards(const ScoredTokens& tokens, const Tensor& rewards) {
  return {{"accuracy", MeanOverPairs(tokens, (Chosen(rewards) > Rejected(rewards)).to(at::kDouble))},
          {"rewards_chosen_mean", MeanOverPairs(tokens, Chosen(rewards))},
          {"rewards_rejected_mean", MeanOverPairs(tokens, Rejected(rewards))}};
}

// Each sample has one scored token.
class RewardModelLoss final : public Loss {
 public:
  bool NeedsWholeSamples() const override { return true; }
  Tensor Value(const ScoredTokens& tokens) const override {
    return BradleyTerry(tokens, tokens.Output(Reading::kScore));
  }
  LossMetrics Describe(const ScoredTokens& tokens) const override {
    return DescribeRewards(tokens, tokens.Output(Reading::kScore));
  }
};

class DpoLoss final : public Loss {
 public:
  explicit DpoLoss(const DpoLossSettings& settings) : settings_(settings) {}

  bool NeedsWholeSamples() const override { return true; }

  Tensor Value(const ScoredTokens& tokens) const override {
    return settings_.preference_loss_weight * Preference(tokens) + settings_.sft_loss_weight * Supervised(tokens);
  }

  LossMetrics Describe(const ScoredTokens& tokens) const override {
    LossMetrics metrics = DescribeRewards(tokens, ImplicitRewards(tokens));
    metrics.insert({{"preference_loss", Preference(tokens)}, {"sft_loss", Supervised(tokens)}});
    return metrics;
  }

 private:
  Tensor ImplicitRewards(const ScoredTokens& tokens) const {
    const Tensor log_ratio = tokens.Output(Reading::kScore) - tokens.Column(column::kReferenceLogProb);
    return settings_.preference_average_log_probs ? tokens.SampleMean(log_ratio) : tokens.SampleSum(log_ratio);
  }

  Tensor Preference(const ScoredTokens& tokens) const {
    return BradleyTerry(tokens, settings_.beta * ImplicitRewards(tokens));
  }

  Tensor Supervised(const ScoredTokens& tokens) const {
    const Tensor nll = -tokens.Output(Reading::kScore);
    if (settings_.sft_loss_weight == 0) return nll.new_zeros({});
    return MeanOverPairs(tokens,
                         Chosen(settings_.sft_average_log_probs ? tokens.SampleMean(nll) : tokens.SampleSum(nll)));
  }

  DpoLossSettings settings_;
};

}  // namespace

std::unique_ptr<Loss> MakeLoss(const RewardModelLossSettings& /*settings*/) {
  return std::make_unique<RewardModelLoss>();
}
std::unique_ptr<Loss> MakeLoss(const DpoLossSettings& settings) { return std::make_unique<DpoLoss>(settings); }

}  // namespace reins
