#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <future>
#include <mutex>
#include <vector>

#include "algorithms/checkpoints/checkpoint_dir.h"
#include "algorithms/checkpoints/checkpoint_policy.h"
#include "algorithms/checkpoints/resume.h"

namespace reins {

// Saves checkpoints, one at a time, while training goes on. A save that fails leaves nothing of itself, and its Error
// is thrown by the next Begin, ThrowIfFailed or Wait. What it is given must outlive it.
class CheckpointWriter {
 public:
  CheckpointWriter(const PreparedJob& job, const CheckpointDir& dir, const JobIdentity& identity,
                   const DataCursor::Settings& data, const Clock& clock);
  ~CheckpointWriter();  // Lets a save that is being written finish.
  CheckpointWriter(const CheckpointWriter&) = delete;
  CheckpointWriter& operator=(const CheckpointWriter&) = delete;

  // Waits for the save before, then has the groups copy their state.
  void Begin(const Groups& groups, const TrainingInfo& info);
  // Starts to seal and commit what Begin copied. It is a second call so that the step's metrics can be logged in
  // between: a run that resumes from this step will not log them again.
  void CommitInBackground(std::function<void()> on_commit);

  bool Busy() const;
  void ThrowIfFailed();  // Does not wait.
  void Wait();

  // From Begin to the commit. Before this launch's first save, what Recall was told, or else a cautious guess from the
  // state's size.
  Seconds ExpectedTime() const;
  void Recall(Seconds earlier_time) { guess_ = earlier_time; }

 private:
  void Complete();
  void Discard();
  [[noreturn]] void Abandon(const std::exception& cause);

  const PreparedJob& job_;
  const CheckpointDir& dir_;
  const JobIdentity& identity_;
  DataCursor::Settings data_;
  const Clock& clock_;
  Seconds guess_;

  // Of the current save. They are the background thread's until `writing_` is done.
  TrainingInfo info_;
  Seconds began_{0};
  std::filesystem::path staged_;
  std::vector<std::function<void()>> waits_;
  std::future<void> writing_;

  mutable std::mutex mutex_;
  Forecast times_;
};

}  // namespace reins
