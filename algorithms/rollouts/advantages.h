#pragma once

// From rewards to advantages. docs/reference/rl.md has the formulas. A group is the samples of one prompt of the batch.

#include <cstdint>
#include <span>
#include <vector>

#include "spec/batch.h"
#include "spec/config/job_config.h"

namespace reins {

struct Advantages {
  std::vector<float> values;     // One a sample.
  std::vector<float> baselines;  // What each reward was compared with.
};

// Each reward less the mean of its group, or of the others in its group, over their standard deviation unless that is
// 0. Masked samples count too, except those that `failed` marks, whose own advantage is 0.
Advantages GroupAdvantages(std::span<const float> rewards, std::span<const Sample> samples,
                           const AdvantageConfig& config, std::span<const float> failed = {});

// Adds the advantage column by the config's estimator, and with GAE the return column. The batch has rewards and both
// masks; for GDPO, reward parts; for GAE, previous values; for KL in the reward, previous and reference log-probs.
// Throws ConfigError if GDPO's weights do not suit the parts.
void AddAdvantages(Batch& batch, const AdvantageConfig& config);

void ClipAdvantages(Batch& batch, const AdvantageConfig& config);

}  // namespace reins
