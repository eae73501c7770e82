#pragma once

// The calls on the policy and the reference that GRPO and PPO share.

#include <cstdint>

#include "algorithms/groups.h"
#include "algorithms/timings.h"
#include "spec/config/job_config.h"

namespace reins {

// Whether AddLogProbs spends a pass on the previous log-probs.
bool ScoresPrevious(const JobConfig& config, int64_t training_calls);

// Adds the previous and the reference log-probs, each only if it can change what `training_calls` calls of TrainPolicy
// or the advantages give. Then masks mismatched samples, if there is a threshold, and returns the metrics of that.
Metrics AddLogProbs(const JobConfig& config, const Groups& groups, int64_t training_calls, Batch& batch,
                    Timings& timings);

// One training call. Afterwards the batch has previous log-probs, even if AddLogProbs left them out.
Metrics TrainPolicy(const JobConfig& config, TrainingGroup& policy, const OptimizerRates& rates, Batch& batch,
                    Timings& timings);

}  // namespace reins
