// The losses that are a plain mean over tokens.

#include "engine/losses/loss.h"

namespace reins {
namespace {

class SupervisedLoss final : public Loss {
 public:
  Tensor Value(const ScoredTokens& tokens) const override {
    return -(tokens.Output(Reading::kScore) * tokens.TokenWeight()).sum();
  }

  LossMetrics Describe(const ScoredTokens& tokens) const override {
    return {{"num_unmasked_tokens", tokens.Column(column::kSampleMask).sum(at::kDouble)}};
  }
};

// DivergenceReadout has the settings, since the divergence needs more of the logits than a loss ever sees.
class DistillationLoss final : public Loss {
 public:
  Tensor Value(const ScoredTokens& tokens) const override {
    return (tokens.Output(Reading::kDivergence) * tokens.TokenWeight()).sum();
  }
};

class ValueLoss final : public Loss {
 public:
  explicit ValueLoss(const ValueLossSettings& settings) : settings_(settings) {}

  Tensor Value(const ScoredTokens& tokens) const override {
    const auto [error, clipped_error] = SquaredErrors(tokens);
    return (at::maximum(error, clipped_error) * tokens.TokenWeight()).sum() * (settings_.scale / 2);
  }

  LossMetrics Describe(const ScoredTokens& tokens) const override {
    const Tensor weight = tokens.TokenWeight();
    const Tensor values = tokens.Output(Reading::kScore);
    const Tensor returns = tokens.Column(column::kReturn);
    const auto [error, clipped_error] = SquaredErrors(tokens);
    LossMetrics metrics{{"vf_clipfrac", WeightedSum(clipped_error > error, weight)},
                        {"returns_mean", WeightedSum(returns, weight)},
                        {"values_mean", WeightedSum(values, weight)},
                        {"returns_sq_mean", WeightedSum(returns.square(), weight)},
                        {"residual_sq_mean", WeightedSum(error, weight)}};
    AddExtremes("values", values, weight, metrics);
    return metrics;
  }

 private:
  // Of the value, and of the value held near its previous one.
  std::pair<Tensor, Tensor> SquaredErrors(const ScoredTokens& tokens) const {
    const Tensor values = tokens.Output(Reading::kScore);
    Tensor clipped = values;
    if (const auto& range = settings_.cliprange) {
      const Tensor previous = tokens.Column(column::kPreviousValue);
      clipped = values.clamp(previous - *range, previous + *range);
    }
    const Tensor returns = tokens.Column(column::kReturn);
    return {(values - returns).square(), (clipped - returns).square()};
  }

  ValueLossSettings settings_;
};

}  // namespace

std::unique_ptr<Loss> MakeLoss(const SupervisedLossSettings& /*settings*/) {
  return std::make_unique<SupervisedLoss>();
}
std::unique_ptr<Loss> MakeLoss(const DistillationLossSettings& /*settings*/) {
  return std::make_unique<DistillationLoss>();
}
std::unique_ptr<Loss> MakeLoss(const ValueLossSettings& settings) { return std::make_unique<ValueLoss>(settings); }

}  // namespace reins
