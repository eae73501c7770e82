#pragma once

// Finds out at a launch's start whether the disks can take what it will write. Nothing here writes.

#include <cstdint>

#include "algorithms/job.h"

namespace reins {

// Estimates, a little below the truth.
int64_t CheckpointBytes(const PreparedJob& job);
int64_t ExportBytes(const PreparedJob& job);

struct CheckpointCounts {
  int64_t most = 0;  // At any moment, the one that is being written included.
  int64_t in_the_end = 0;
};

// Upper bounds, for a run that has `saved` checkpoints, and goes from `step` to a later `last_step`.
CheckpointCounts CountCheckpoints(const CheckpointingConfig& config, int64_t saved, int64_t step, int64_t last_step);

// Throws ConfigError if the log folder or the checkpoint folder could not be made, or written in.
void RequireWritableFolders(const JobConfig& config);

// For a run that has steps left. Throws ConfigError if its checkpoints or its trained model will not fit. One that
// keeps every checkpoint is only warned, if its next fits: it may be stopped in time, or have them moved away.
void RequireRoomToSave(const PreparedJob& job, const ProgressSink& progress);

}  // namespace reins
