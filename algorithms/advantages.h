#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "spec/config/job_config.h"

namespace reins {

struct Advantages {
  std::vector<float> values;     // One a sample, before clipping.
  std::vector<float> baselines;  // What each reward was compared with.
};

// Each reward less the mean of its group, or of the others in its group, over their standard deviation unless that is
// 0. Samples with the same number in `groups` are a group, and lie next to each other. Masked samples count too.
Advantages GroupAdvantages(std::span<const float> rewards, std::span<const int32_t> groups,
                           const AdvantageConfig& config);

float ClipAdvantage(float advantage, const AdvantageConfig& config);

}  // namespace reins
