#pragma once

#include <cstdint>
#include <filesystem>

#include "algorithms/job.h"
#include "spec/config/job_config.h"

namespace reins {

// latest_checkpoint_status.json: what became known after the newest checkpoint was sealed. Losing it costs only time.
struct LatestStatus {
  int64_t step = 0;
  Seconds save_time{0};                // What a save was expected to take, by then; 0 if unknown.
  int64_t exhausted_epochs = 0;        // The rest of this many epochs proved too little for another step.
  std::filesystem::path model_folder;  // Where this step was exported, if it was.
};

// A job's hold on its checkpoint_dir. Every change to the folder is one rename, so a kill at any moment leaves each
// step_<s> whole or absent. Failures throw Error. Calls must not overlap.
class CheckpointDir {
 public:
  // Makes the folder, locks it until this object or its process ends, and removes what earlier attempts left
  // unfinished. Throws InputError if another job holds the lock.
  CheckpointDir(const CheckpointingConfig& config, const ProgressSink& progress);
  ~CheckpointDir();
  CheckpointDir(const CheckpointDir&) = delete;
  CheckpointDir& operator=(const CheckpointDir&) = delete;

  const std::filesystem::path& path() const { return config_.checkpoint_dir; }
  std::filesystem::path FolderOf(int64_t step) const;

  // A new folder, whose name no worker of an earlier attempt knows.
  std::filesystem::path Stage(int64_t step) const;
  // `staged` must be sealed. It never replaces a checkpoint.
  void Commit(const std::filesystem::path& staged, const LatestStatus& status) const;
  // Removes the checkpoints that the config does not keep, but none that it cannot read.
  void Prune() const;
  // Gives a damaged checkpoint a name that no resume, save or pruning takes, and returns it.
  static std::filesystem::path SetAside(const std::filesystem::path& checkpoint);

  // What is known of `step`: nothing, if the file is about another.
  LatestStatus ReadStatus(int64_t step) const;
  void WriteStatus(const LatestStatus& status) const;

 private:
  void Lock(const ProgressSink& progress) const;
  void RemoveLeftovers() const;
  std::filesystem::path PrivateName(int64_t step) const;

  CheckpointingConfig config_;
  uint32_t attempt_;
  int lock_;
};

}  // namespace reins
