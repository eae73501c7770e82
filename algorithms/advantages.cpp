#include "algorithms/advantages.h"

#include <algorithm>
#include <cmath>

#include "base/error.h"

namespace reins {
namespace {

constexpr double kEpsilon = 1e-6;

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

  double Deviation() const { return count > 1 ? std::sqrt(squared_deviations / (count - 1)) : 0; }
};

void AppendGroup(std::span<const float> rewards, const AdvantageConfig& config, Advantages& advantages) {
  std::vector<Moments> from(rewards.size() + 1);
  for (size_t i = rewards.size(); i-- > 0;) from[i] = from[i + 1] + Moments{1, rewards[i]};

  const bool leave_one_out = config.use_leave_one_out_baseline && rewards.size() > 1;
  Moments before;
  for (size_t i = 0; i < rewards.size(); ++i) {
    const Moments peers = leave_one_out ? before + from[i + 1] : from.front();
    double advantage = rewards[i] - peers.mean;
    if (config.normalize_rewards && peers.Deviation() > 0) advantage /= peers.Deviation() + kEpsilon;
    advantages.values.push_back(static_cast<float>(advantage));
    advantages.baselines.push_back(static_cast<float>(peers.mean));
    before = before + Moments{1, rewards[i]};
  }
}

}  // namespace

Advantages GroupAdvantages(std::span<const float> rewards, std::span<const int32_t> groups,
                           const AdvantageConfig& config) {
  REINS_CHECK(rewards.size() == groups.size());
  Advantages advantages;
  for (size_t begin = 0, end = 0; begin < groups.size(); begin = end) {
    while (end < groups.size() && groups[end] == groups[begin]) ++end;
    AppendGroup(rewards.subspan(begin, end - begin), config, advantages);
  }
  return advantages;
}

float ClipAdvantage(float advantage, const AdvantageConfig& config) {
  if (config.clip_low) advantage = std::max(advantage, static_cast<float>(*config.clip_low));
  if (config.clip_high) advantage = std::min(advantage, static_cast<float>(*config.clip_high));
  return advantage;
}

}  // namespace reins
