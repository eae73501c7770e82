#include "algorithms/rollouts/advantages.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "algorithms/rollouts/batch_columns.h"
#include "base/error.h"
#include "base/parallel.h"

namespace reins {
namespace {

constexpr double kGroupEpsilon = 1e-6;      // Added to a deviation.
constexpr double kWhiteningEpsilon = 1e-8;  // Added to a variance, or its floor.
constexpr double kRoundingResidue = 1e-12;

// Merged by differences, so that equal values have a deviation of exactly 0. A sum of squares would leave a rounding
// residue, and dividing by that makes advantages in the thousands.
struct Moments {
  double count = 0;
  double mean = 0;
  double squared_deviations = 0;

  Moments operator+(const Moments& other) const {
    if (other.count == 0) return *this;
    const double share = other.count / (count + other.count);
    const double gap = other.mean - mean;
    return {count + other.count, mean + (gap * share),
            squared_deviations + other.squared_deviations + (gap * gap * count * share)};
  }

  double BiasedVariance() const { return count > 0 ? squared_deviations / count : 0; }
  double UnbiasedVariance() const { return count > 1 ? squared_deviations / (count - 1) : 0; }
  double Deviation() const { return std::sqrt(UnbiasedVariance()); }
};

bool IsGraded(std::span<const float> failed, size_t sample) { return failed.empty() || failed[sample] == 0; }

void AppendGroup(std::span<const float> rewards, std::span<const float> failed, const AdvantageConfig& config,
                 Advantages& advantages) {
  const auto own = [&](size_t i) { return IsGraded(failed, i) ? Moments{1, rewards[i]} : Moments{}; };
  std::vector<Moments> from(rewards.size() + 1);
  for (size_t i = rewards.size(); i-- > 0;) from[i] = from[i + 1] + own(i);

  const bool leave_one_out = config.use_leave_one_out_baseline && from.front().count > 1;
  Moments before;
  for (size_t i = 0; i < rewards.size(); ++i) {
    const Moments peers = leave_one_out ? before + from[i + 1] : from.front();
    double advantage = IsGraded(failed, i) ? rewards[i] - peers.mean : 0;
    if (config.normalize_rewards && peers.Deviation() > 0) advantage /= peers.Deviation() + kGroupEpsilon;
    advantages.values.push_back(static_cast<float>(advantage));
    advantages.baselines.push_back(static_cast<float>(peers.mean));
    before = before + own(i);
  }
}

Moments MomentsWhere(std::span<const float> values, const LossMask& mask) {
  Moments moments;
  mask.ForEach([&](int64_t t) { moments = moments + Moments{1, values[t]}; });
  return moments;
}

void Standardize(std::span<float> values, double mean, double deviation) {
  for (float& value : values) value = static_cast<float>((value - mean) / deviation);
}

std::vector<float> Whitened(std::vector<float> advantages, const Batch& batch) {
  const Moments valid = MomentsWhere(advantages, LossMask(batch));
  Standardize(advantages, valid.mean, std::sqrt(std::max(valid.BiasedVariance(), kWhiteningEpsilon)));
  return advantages;
}

double Clamped(double value, std::optional<double> limit) { return limit ? std::clamp(value, -*limit, *limit) : value; }

double EstimateKl(double log_prob, double reference, const RewardKl& kl) {
  const double gap = Clamped(reference - log_prob, kl.input_clamp);
  if (kl.estimator == KlEstimator::kK1) return Clamped(-gap, kl.output_clamp);
  return Clamped(kl.estimator == KlEstimator::kK2 ? gap * gap / 2 : std::expm1(gap) - gap, kl.output_clamp);
}

// What KL in the reward takes from each token's.
class KlCharge {
 public:
  KlCharge(const Batch& batch, const AdvantageConfig& config) : kl_(config.reward_kl) {
    if (!kl_) return;
    previous_ = batch.per_token.at(column::kPreviousLogProb);
    reference_ = batch.per_token.at(column::kReferenceLogProb);
  }

  float At(size_t t) const {
    return kl_ ? static_cast<float>(kl_->penalty * EstimateKl(previous_[t], reference_[t], *kl_)) : 0;
  }

 private:
  std::optional<RewardKl> kl_;
  std::span<const float> previous_;
  std::span<const float> reference_;
};

// Each part is compared within its group on its own, so that one with a wide spread cannot drown the others.
std::vector<float> Gdpo(const Batch& batch, const AdvantageConfig& config) {
  const std::vector<std::string> parts = RewardParts(batch);
  std::vector<double> weights = config.reward_weights;
  if (weights.empty()) weights.assign(parts.size(), 1);
  // There are no parts only if no prompt was short enough to get a response.
  if (!parts.empty() && weights.size() != parts.size()) {
    throw ConfigError(
        "grpo.adv_estimator.reward_weights",
        absl::StrCat("has ", weights.size(), " weights; give one for each of ", absl::StrJoin(parts, ", ")));
  }
  const std::span<const float> failed = FailedSamples(batch);
  std::vector<float> sums(batch.samples.size());
  for (size_t part = 0; part < parts.size(); ++part) {
    const Advantages own = GroupAdvantages(batch.per_sample.at(parts[part]), batch.samples, config, failed);
    for (size_t i = 0; i < sums.size(); ++i) sums[i] += static_cast<float>(weights[part] * own.values[i]);
  }
  Moments all;
  for (size_t i = 0; i < sums.size(); ++i) {
    if (IsGraded(failed, i)) all = all + Moments{1, sums[i]};
  }
  Standardize(sums, all.mean, all.Deviation() > kRoundingResidue ? all.Deviation() : 1);
  return OverTokens(batch, sums);
}

std::vector<float> ReinforcePlusPlus(const Batch& batch, const AdvantageConfig& config) {
  std::vector<float> rewards = batch.per_sample.at(column::kReward);
  if (config.minus_baseline) {
    rewards = GroupAdvantages(rewards, batch.samples, {.normalize_rewards = false, .use_leave_one_out_baseline = false},
                              FailedSamples(batch))
                  .values;
  }
  std::vector<float> advantages = OverTokens(batch, rewards);
  const KlCharge charge(batch, config);
  for (size_t t = 0; t < advantages.size(); ++t) advantages[t] -= charge.At(t);
  return Whitened(std::move(advantages), batch);
}

double PolicyLambda(const GaeConfig& gae, const LossMask& mask, size_t sample) {
  if (gae.length_adaptive_alpha <= 0) return gae.lambda_policy;
  return 1 - (1 / std::max(gae.length_adaptive_alpha * static_cast<double>(mask.Count(sample)), 1.0));
}

// Masked tokens are stepped over with no discount, and a response that was cut off is not bootstrapped.
void AddGae(Batch& batch, const AdvantageConfig& config) {
  const GaeConfig& gae = config.gae;
  const LossMask mask(batch);
  const KlCharge charge(batch, config);
  const std::vector<float>& values = batch.per_token.at(column::kPreviousValue);

  std::vector<float> advantages(values.size());
  std::vector<float> returns(values.size());
  ForEachInParallel(batch.samples.size(), [&](size_t i) {
    const double lambda_policy = PolicyLambda(gae, mask, i);
    double to_come = batch.per_sample.at(column::kReward)[i];  // Before the last token, the next value, discounted.
    double for_policy = 0;
    double for_value = 0;
    const auto [first, end] = mask.Places(i);
    for (int64_t t = end; t-- > first;) {
      if (mask.At(i, t) == 0) continue;
      const double surprise = to_come - charge.At(t) - values[t];
      for_policy = surprise + (gae.gamma * lambda_policy * for_policy);
      for_value = surprise + (gae.gamma * gae.lambda_value * for_value);
      advantages[t] = static_cast<float>(for_policy);
      returns[t] = static_cast<float>(for_value + values[t]);
      to_come = gae.gamma * values[t];
    }
  });
  if (config.normalize_advantages) {
    const Moments valid = MomentsWhere(advantages, mask);
    const double deviation = std::sqrt(valid.UnbiasedVariance() + kWhiteningEpsilon);
    ForEachInParallel(batch.samples.size(), [&](size_t i) {
      const auto [first, end] = mask.Places(i);
      Standardize(std::span(advantages).subspan(first, end - first), valid.mean, deviation);
      for (int64_t t = first; t < end; ++t) advantages[t] *= mask.At(i, t);
    });
  }
  batch.per_token[column::kAdvantage] = std::move(advantages);
  batch.per_token[column::kReturn] = std::move(returns);
}

}  // namespace

Advantages GroupAdvantages(std::span<const float> rewards, std::span<const Sample> samples,
                           const AdvantageConfig& config, std::span<const float> failed) {
  REINS_CHECK(rewards.size() == samples.size());
  Advantages advantages;
  for (size_t begin = 0, end = 0; begin < samples.size(); begin = end) {
    while (end < samples.size() && samples[end].prompt == samples[begin].prompt) ++end;
    AppendGroup(rewards.subspan(begin, end - begin), failed.empty() ? failed : failed.subspan(begin, end - begin),
                config, advantages);
  }
  return advantages;
}

void AddAdvantages(Batch& batch, const AdvantageConfig& config) {
  const std::vector<float>& rewards = batch.per_sample.at(column::kReward);
  std::vector<float>& advantages = batch.per_token[column::kAdvantage];
  switch (config.estimator) {
    case Estimator::kGrpo:
      advantages = OverTokens(batch, GroupAdvantages(rewards, batch.samples, config, FailedSamples(batch)).values);
      break;
    case Estimator::kGdpo:
      advantages = Gdpo(batch, config);
      break;
    case Estimator::kReinforcePlusPlus:
      advantages = ReinforcePlusPlus(batch, config);
      break;
    case Estimator::kGae:
      AddGae(batch, config);
      break;
    case Estimator::kRawReward:
      advantages = OverTokens(batch, rewards);
      if (config.normalize_advantages) advantages = Whitened(std::move(advantages), batch);
      break;
  }
}

void ClipAdvantages(Batch& batch, const AdvantageConfig& config) {
  if (!config.clip_low && !config.clip_high) return;
  for (float& advantage : batch.per_token.at(column::kAdvantage)) {
    if (config.clip_low) advantage = std::max(advantage, static_cast<float>(*config.clip_low));
    if (config.clip_high) advantage = std::min(advantage, static_cast<float>(*config.clip_high));
  }
}

}  // namespace reins
