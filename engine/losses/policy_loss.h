#pragma once

#include "engine/losses/loss.h"
#include "spec/settings.h"

namespace reins {

// The clipped policy-gradient loss of GRPO and PPO, with its KL penalty against the reference.
class PolicyLoss final : public Loss {
 public:
  explicit PolicyLoss(const PolicyLossSettings& settings) : settings_(settings) {}

  Tensor Value(const ScoredTokens& tokens) const override { return Evaluate(tokens).loss; }
  std::map<std::string, Tensor> Describe(const ScoredTokens& tokens) const override;

 private:
  struct Terms {
    Tensor loss, kl;                                    // Scalars.
    Tensor previous, ratio, clipped_ratio, importance;  // Per token.
  };

  Terms Evaluate(const ScoredTokens& tokens) const;
  Tensor KlToReference(const ScoredTokens& tokens) const;

  PolicyLossSettings settings_;
};

}  // namespace reins
