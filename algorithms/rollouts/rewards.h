#pragma once

// What happens to rewards and masks between the environment and the advantages, in this order. A step that the config
// leaves off does nothing.

#include <optional>
#include <string>
#include <vector>

#include "algorithms/rollouts/rollout.h"
#include "spec/config/job_config.h"
#include "spec/training.h"

namespace reins {

// The reward and each of its parts.
void ScaleRewards(Batch& batch, const RolloutConfig& config);

// Penalizes responses that are long or were cut off. The parts stay as they are.
void ShapeRewards(Rollout& rollout, const RolloutConfig& config);

void MaskTruncated(Rollout& rollout, const RolloutConfig& config);

// Masks the samples whose previous and generation log-probs differ by more than the threshold. With or without one, it
// returns NeMo RL's metrics of that difference.
Metrics MaskMismatched(Batch& batch, std::optional<double> threshold);

}  // namespace reins
