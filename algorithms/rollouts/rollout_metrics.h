#pragma once

// NeMo RL's metrics that are computed from samples. Names lack their "train/" or "validation/".

#include <string>
#include <vector>

#include "algorithms/rollouts/batch_columns.h"
#include "algorithms/rollouts/rollout.h"
#include "spec/config/job_config.h"
#include "spec/training.h"

namespace reins {

// Of the reward or a part of it, over the first samples, less those whose environment failed.
double MeanReward(const Rollout& rollout, const std::string& column, size_t samples);

// Rewards, lengths, turns and how conversations ended.
Metrics RolloutMetrics(const Rollout& rollout, const JobConfig& config);

// How stale the responses are.
Metrics AgeMetrics(const Rollout& rollout);

Metrics ValidationMetrics(const Rollout& rollout, const JobConfig& config);
// Those that the job's validations will give.
std::vector<std::string> ValidationMetricNames(const JobConfig& config);

// Over the tokens where `mask` is not 0.
Metrics AdvantageMetrics(const Batch& batch, const LossMask& mask);

// The groups' baselines, and the sum of the advantages.
Metrics GroupMetrics(const Batch& batch, const AdvantageConfig& config);

}  // namespace reins
