#include "engine/losses/policy_loss.h"

#include <numbers>

#include "spec/batch.h"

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

}  // namespace

Tensor PolicyLoss::KlToReference(const ScoredTokens& tokens) const {
  const Tensor& current = tokens.untruncated_log_prob;
  const Tensor difference = tokens.Column(column::kReferenceLogProb) - current;
  const Tensor bounded = Clamped(difference, settings_.kl_input_clamp);
  // The weight carries gradient even where its value is 1: the draw itself depends on the policy.
  const Tensor drawn_under =
      settings_.use_on_policy_kl_approximation ? tokens.Column(column::kGenerationLogProb) : current.detach();
  const Tensor weight = FiniteExp(current - drawn_under);
  return Clamped(Kl(settings_.kl_estimator, bounded) * weight.where(bounded == difference, weight.detach()),
                 settings_.kl_output_clamp);
}

PolicyLoss::Terms PolicyLoss::Evaluate(const ScoredTokens& tokens) const {
  const Tensor& advantage = tokens.Column(column::kAdvantage);
  const Tensor& weight = settings_.token_level_loss ? tokens.token_weight : tokens.sequence_weight;

  Terms terms;
  terms.previous = tokens.columns.contains(column::kPreviousLogProb) ? tokens.Column(column::kPreviousLogProb)
                                                                     : tokens.log_prob.detach();
  terms.ratio = (tokens.log_prob - terms.previous).exp();
  terms.clipped_ratio = terms.ratio.clamp(1 - settings_.ratio_clip_min, 1 + settings_.ratio_clip_max);
  terms.importance = FiniteExp(terms.previous - tokens.Column(column::kGenerationLogProb));

  Tensor per_token = at::maximum(-advantage * terms.ratio, -advantage * terms.clipped_ratio);
  if (settings_.ratio_clip_c) {
    per_token = at::minimum(per_token, advantage * -*settings_.ratio_clip_c).where(advantage < 0, per_token);
  }
  if (settings_.use_importance_sampling_correction) per_token = per_token * terms.importance;

  terms.kl = settings_.kl_penalty != 0 ? (KlToReference(tokens) * weight).sum() : weight.new_zeros({});
  terms.loss = (per_token * weight).sum() + settings_.kl_penalty * terms.kl;
  return terms;
}

std::map<std::string, Tensor> PolicyLoss::Describe(const ScoredTokens& tokens) const {
  const Terms terms = Evaluate(tokens);
  const Tensor valid = tokens.token_weight > 0;
  const auto mean = [&](const Tensor& x) { return (x.where(valid, 0) * tokens.token_weight).sum(at::kDouble); };

  const Tensor& generation = tokens.Column(column::kGenerationLogProb);
  const Tensor mismatch = terms.previous - generation;
  const Tensor mixture = at::logaddexp(terms.previous, generation) - std::numbers::ln2;
  const Tensor to_mixture = Kl(KlEstimator::kK3, terms.previous - mixture) + Kl(KlEstimator::kK3, generation - mixture);
  std::map<std::string, Tensor> metrics{
      {"loss", terms.loss},
      {"kl_penalty", terms.kl},
      {"token_mult_prob_error", mean(mismatch.abs().exp())},
      {"gen_kl_error", mean(Kl(settings_.kl_estimator, mismatch))},
      {"policy_kl_error", mean(Kl(settings_.kl_estimator, -mismatch))},
      {"js_divergence_error", mean(to_mixture / 2)},
      {"approx_entropy", -mean((tokens.log_prob - generation).exp() * tokens.log_prob)},
      {"sampling_importance_ratio", mean(terms.importance)},
  };
  for (const auto& [name, ratio] : {std::pair{std::string("probs_ratio"), terms.ratio},
                                    std::pair{std::string("probs_ratio_clamped"), terms.clipped_ratio}}) {
    metrics[name] = mean(ratio);
    const Tensor seen = ratio.masked_select(valid);
    if (seen.numel() > 0) std::tie(metrics[name + "_min"], metrics[name + "_max"]) = seen.aminmax();
  }
  return metrics;
}

}  // namespace reins
