#pragma once

// What a job is likely to take on H100s, from its shapes and its layout alone.

#include "spec/config/job_layout.h"
#include "spec/workload.h"

namespace reins {

// Seconds. Validation, rewards and checkpoints are left out.
struct StepEstimate {
  double generation = 0;
  double scoring = 0;  // Passes without a gradient: the reference, a teacher, and a policy's and a critic's first.
  double training = 0;
  double weight_transfer = 0;  // To separate generators.
  double communication = 0;    // The part of the first three that waits for other GPUs.
  double total = 0;            // Below their sum where separate generators work during training.
};

// In a job that does not generate, the workload's responses are the given ones. `scores_previous` says whether the
// policy has a pass of its own for the previous log-probs. The layout must fit the device.
StepEstimate EstimateStep(const JobConfig& config, const JobShapes& shapes, const JobLayout& layout,
                          const DeviceBudget& device, const Workload& workload, bool scores_previous);

// What engine/peak_memory_bytes is likely to show on a GPU. The plan's total is an upper bound.
int64_t LikelyPeakBytes(const MemoryPlan& plan);

}  // namespace reins
