#pragma once

// The readers of a recipe's larger sections. Each starts from the defaults in its struct.

#include <vector>

#include "spec/config/job_config.h"
#include "spec/config/setting.h"

namespace reins::config {

// The sections of `policy` that belong to a training or generation backend that the recipe has not chosen.
std::vector<KeyPath> IdleSections(const Setting& policy);

bool UsesMegatron(const Setting& policy);

// Fills job.policy. Needs job.grpo's sizes and job.bench.
void ReadPolicy(const Setting& policy, JobConfig& job);

// Fills config.optimizer and config.schedule.
void ReadOptimizer(const Setting& policy, PolicyConfig& config);

// Needs job.grpo.seed and job.policy.
DataConfig ReadData(const Setting& data, const JobConfig& job);

}  // namespace reins::config
