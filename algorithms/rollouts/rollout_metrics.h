#pragma once

// NeMo RL's metrics that are computed from samples. Names lack their "train/" or "validation/".

#include <string>
#include <vector>

#include "algorithms/rollouts/batch_columns.h"
#include "algorithms/rollouts/rollout.h"
#include "spec/training.h"

namespace reins {

// Rewards, lengths and how responses ended.
Metrics RolloutMetrics(const Rollout& rollout);

// How stale the responses are.
Metrics AgeMetrics(const Rollout& rollout);

Metrics ValidationMetrics(const Rollout& rollout);
// Those that the job's validations will give.
std::vector<std::string> ValidationMetricNames(const JobConfig& config);

// Over the tokens where `mask` is not 0.
Metrics AdvantageMetrics(const Batch& batch, const LossMask& mask);

// The groups' baselines, and the sum of the advantages.
Metrics GroupMetrics(const Batch& batch, const AdvantageConfig& config);

}  // namespace reins
