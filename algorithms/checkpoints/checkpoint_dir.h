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

// An attempt's hold on its checkpoint_dir. Every change to the folder is a rename, so a kill at any moment leaves each
// step_<s> whole or absent. Each rename also leads into, out of or through a folder that is this attempt's alone, its
// gate, which the next attempt removes first of all. So one that was frozen and replaced can change nothing when it
// wakes, whatever it was in the middle of. Failures throw Error. Calls must not overlap.
class CheckpointDir {
 public:
  // Makes the folder, locks it until this object or its process ends, and removes what earlier attempts left
  // unfinished. Throws InputError if another job holds the lock.
  CheckpointDir(const CheckpointingConfig& config, const AttemptId& attempt, const ProgressSink& progress);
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
  std::filesystem::path SetAside(const std::filesystem::path& checkpoint) const;

  // What is known of `step`: nothing, if the file is about another.
  LatestStatus ReadStatus(int64_t step) const;
  void WriteStatus(const LatestStatus& status) const;

 private:
  void Lock(const AttemptId& attempt, const ProgressSink& progress);
  void Release();
  void RemoveAll(std::string_view prefix) const;
  void Remove(const std::filesystem::path& entry) const;
  void MoveOutOfGate(const std::filesystem::path& from, const std::filesystem::path& to) const;
  void RequireGate() const;

  CheckpointingConfig config_;
  std::string suffix_;  // Random.
  std::filesystem::path gate_;
  int lock_ = -1;
};

}  // namespace reins
