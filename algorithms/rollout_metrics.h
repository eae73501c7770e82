#pragma once

// NeMo RL's metrics that are computed from samples. Names lack their "train/" or "validation/".

#include "algorithms/advantages.h"
#include "algorithms/rollout.h"
#include "spec/training.h"

namespace reins {

// Rewards, lengths and how responses ended.
Metrics RolloutMetrics(const Rollout& rollout);

Metrics ValidationMetrics(const Rollout& rollout);

// The batch has its advantages.
Metrics AdvantageMetrics(const Batch& batch, const Advantages& advantages);

// How far the trainer's and the generator's log-probs differ, sample by sample. The batch has previous log-probs.
Metrics MismatchMetrics(const Batch& batch);

}  // namespace reins
