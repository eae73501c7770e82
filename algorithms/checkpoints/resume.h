#pragma once

// Which checkpoint a launch goes on from, and whether it may.

#include <filesystem>
#include <map>
#include <optional>
#include <string>

#include "algorithms/checkpoints/checkpoint_dir.h"
#include "algorithms/checkpoints/training_info.h"
#include "algorithms/job.h"

namespace reins {

using JobIdentity = std::map<std::string, std::string>;  // As Manifest::identity.

// By content, so that it stays the same when files move and changes when they are rewritten.
JobIdentity IdentityOf(const PreparedJob& job);

struct ResumePoint {
  std::filesystem::path folder;
  TrainingInfo info;    // With the data position at the start, if the data set is another.
  LatestStatus status;  // Blank if the job is another.
  bool has_optimizer = true;
};

// The newest whole checkpoint, or nothing if the folder has none at all. Says how the config has changed, and sets
// aside the damaged ones after it. Throws InputError, having changed nothing, if all are damaged, if the format is too
// new, or if the checkpoint is another job's and checkpointing.allow_changes is off.
std::optional<ResumePoint> FindResumePoint(const CheckpointDir& dir, const JobConfig& config,
                                           const JobIdentity& identity, const ProgressSink& progress);

}  // namespace reins
