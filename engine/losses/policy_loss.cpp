// The clipped policy-gradient loss of PPO and the GRPO family, with its KL penalty against the reference.

#include <numbers>

#include "engine/losses/loss.h"

namespace reins {
namespace {

// Estimates KL(a || b) from one draw of a, given log b - log a.
Tensor Kl(KlEstimator estimator, const Tensor& log_ratio) {
  if (estimator == KlEstimator::kK1) return -log_ratio;
  if (estimator == KlEstimator::kK2) return log_ratio.square() / 2;
  return log_ratio.expm1() - log_ratio;
}

Tensor Clamped(const Tensor& x, std::optional<double> bound) { return bound ? x.clamp(-*bound, *bound) : x; }

// exp(x), and 0 with no gradient where that overflows.
Tensor FiniteExp(const Tensor& x) {
  const Tensor overflows = x.detach().exp().isinf();
  return x.masked_fill(overflows, 0).exp().masked_fill(overflows, 0);
}

class PolicyLoss final : public Loss {
 public:
  explicit PolicyLoss(const PolicyLossSettings& settings) : settings_(settings) {}

  bool NeedsWholeSamples() const override {
    return settings_.sequence_level_importance_ratios || settings_.truncation == ImportanceTruncation::kSequenceMask;
  }

  Tensor Value(const ScoredTokens& tokens) const override {
    Tensor surrogate = Surrogate(tokens);
    if (settings_.use_importance_sampling_correction) surrogate = surrogate * Importance(tokens).weight;
    Tensor loss = Reduce(tokens, surrogate);
    if (settings_.kl_penalty != 0) loss = loss + settings_.kl_penalty * Reduce(tokens, KlToReference(tokens));
    if (settings_.positive_example_nll_weight != 0) {
      loss = loss + settings_.positive_example_nll_weight * PositiveNll(tokens);
    }
    return loss;
  }

  LossMetrics Describe(const ScoredTokens& tokens) const override {
    const Tensor weight = tokens.TokenWeight();
    const auto mean = [&](const Tensor& x) { return WeightedSum(x, weight); };
    const Tensor zero = weight.new_zeros({});
    const Tensor current = tokens.Output(Reading::kScore);
    const Tensor previous = Previous(tokens);
    const Tensor generation = tokens.Column(column::kGenerationLogProb);
    const Tensor mixture = at::logaddexp(previous, generation) - std::numbers::ln2;
    const auto [ratio, clipped] = Ratios(tokens);
    const auto [importance, out_of_bounds] = Importance(tokens);

    LossMetrics metrics{
        {"kl_penalty", settings_.kl_penalty != 0 ? Reduce(tokens, KlToReference(tokens)) : zero},
        {"positive_nll_loss", settings_.positive_example_nll_weight != 0 ? PositiveNll(tokens) : zero},
        {"token_mult_prob_error", mean((previous - generation).abs().exp())},
        {"gen_kl_error", mean(Kl(settings_.kl_estimator, previous - generation))},
        {"policy_kl_error", mean(Kl(settings_.kl_estimator, generation - previous))},
        {"js_divergence_error",
         mean(Kl(KlEstimator::kK3, previous - mixture) + Kl(KlEstimator::kK3, generation - mixture)) / 2},
        {"approx_entropy", -mean((current - generation).exp() * current)},
        {"sampling_importance_ratio",
         WeightedSum(importance, settings_.sequence_level_importance_ratios ? tokens.SequenceWeight() : weight)},
        {"probs_ratio", mean(ratio)},
        {"probs_ratio_clamped", mean(clipped)},
    };
    AddExtremes("probs_ratio", ratio, weight, metrics);
    AddExtremes("probs_ratio_clamped", clipped, weight, metrics);
    if (out_of_bounds.defined()) {
      const bool by_sample = settings_.truncation == ImportanceTruncation::kSequenceMask;
      metrics["is_oob_ratio"] = WeightedSum(out_of_bounds, by_sample ? tokens.SequenceWeight() : weight);
    }
    return metrics;
  }

 private:
  struct ImportanceWeights {
    Tensor weight;
    Tensor out_of_bounds;  // bool; undefined without truncation.
  };

  Tensor Reduce(const ScoredTokens& tokens, const Tensor& per_token) const {
    return (per_token * (settings_.token_level_loss ? tokens.TokenWeight() : tokens.SequenceWeight())).sum();
  }

  Tensor Previous(const ScoredTokens& tokens) const {
    const bool given = !settings_.force_on_policy_ratio && tokens.Has(column::kPreviousLogProb);
    return given ? tokens.Column(column::kPreviousLogProb) : tokens.Output(Reading::kScore).detach();
  }

  // The ratio, and the same clipped.
  std::pair<Tensor, Tensor> Ratios(const ScoredTokens& tokens) const {
    const Tensor current = tokens.Output(Reading::kScore);
    const Tensor log_ratio = current - Previous(tokens);
    if (settings_.force_on_policy_ratio) return {log_ratio.exp(), log_ratio.exp()};
    if (settings_.disable_ppo_ratio) return {current, current};
    const Tensor ratio =
        (settings_.sequence_level_importance_ratios ? tokens.PerToken(tokens.SampleMean(log_ratio)) : log_ratio).exp();
    return {ratio, ratio.clamp(1 - settings_.ratio_clip_min, 1 + settings_.ratio_clip_max)};
  }

  Tensor Surrogate(const ScoredTokens& tokens) const {
    const Tensor advantage = tokens.Column(column::kAdvantage);
    const auto [ratio, clipped] = Ratios(tokens);
    if (settings_.use_cispo) return -advantage * clipped.detach() * tokens.Output(Reading::kScore);
    Tensor worse = at::maximum(-advantage * ratio, -advantage * clipped);
    if (!settings_.ratio_clip_c) return worse;
    return at::minimum(worse, advantage * -*settings_.ratio_clip_c).where(advantage < 0, worse);
  }

  // Corrects for tokens that were drawn from another distribution than the previous policy's.
  ImportanceWeights Importance(const ScoredTokens& tokens) const {
    const Tensor log_ratio = Previous(tokens) - tokens.Column(column::kGenerationLogProb);
    const Tensor weight = FiniteExp(
        settings_.sequence_level_importance_ratios ? tokens.PerToken(tokens.SampleSum(log_ratio)) : log_ratio);
    if (settings_.truncation == ImportanceTruncation::kNone) return {weight, {}};

    const Tensor judged = settings_.truncation == ImportanceTruncation::kSequenceMask
                              ? tokens.PerToken(tokens.SampleMean(log_ratio.nan_to_num(0, 0, 0))).exp()
                              : weight;
    const Tensor outside = (judged < settings_.truncation_min) | (judged > settings_.truncation_max);
    if (settings_.truncation == ImportanceTruncation::kTis) {
      return {weight.clamp(settings_.truncation_min, settings_.truncation_max), outside};
    }
    return {weight.masked_fill(outside, 0), outside};
  }

  Tensor KlToReference(const ScoredTokens& tokens) const {
    const Tensor current = tokens.Output(Reading::kUntruncated);
    const Tensor difference = tokens.Column(column::kReferenceLogProb) - current;
    const Tensor bounded = Clamped(difference, settings_.kl_input_clamp);
    // The weight carries gradient even where its value is 1: the draw itself depends on the policy.
    const Tensor drawn_under =
        settings_.use_on_policy_kl_approximation ? tokens.Column(column::kGenerationLogProb) : current.detach();
    const Tensor weight = FiniteExp(current - drawn_under);
    return Clamped(Kl(settings_.kl_estimator, bounded) * weight.where(bounded == difference, weight.detach()),
                   settings_.kl_output_clamp);
  }

  static Tensor PositiveNll(const ScoredTokens& tokens) {
    const Tensor counted = tokens.Column(column::kSampleMask) * (tokens.Column(column::kReward) > 0);
    return -(tokens.Output(Reading::kScore) * counted).sum() /
           ScoredTokens::Denominator(tokens.denominators().positive_tokens);
  }

  PolicyLossSettings settings_;
};

}  // namespace

std::unique_ptr<Loss> MakeLoss(const PolicyLossSettings& settings) { return std::make_unique<PolicyLoss>(settings); }

}  // namespace reins
