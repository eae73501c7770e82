#pragma once

#include <cstdint>
#include <functional>
#include <mutex>
#include <optional>

#include "algorithms/algorithm.h"
#include "algorithms/checkpoints/checkpoint_writer.h"
#include "algorithms/checkpoints/resume.h"
#include "algorithms/job.h"
#include "algorithms/logs/log_folder.h"

namespace reins {

DataCursor::Settings CursorSettings(const PreparedJob& job);

// The one training loop: resuming, epochs, validation, saving, stopping and logging, for every algorithm.
// What it is given must outlive it.
class Loop {
 public:
  // Locks the checkpoint folder and picks the checkpoint, then loads the groups, unless no step is left to take.
  Loop(const PreparedJob& job, const Launch& launch);

  // As RunJob. Call it once.
  JobResult Run();

 private:
  bool FinishedEarlier() const;
  void Restore(const ResumePoint& point);
  Outcome RunSteps();
  std::optional<Outcome> RunStep();
  void Record(const Report& report, Metrics& line);
  std::optional<Outcome> Verdict() const;
  void EndWithoutAnotherStep();
  void Conclude();
  void ExportLastCheckpoint();
  void RecordFailure(const std::exception& failure);
  int64_t LastStep() const;

  bool ValidationIsDue(int64_t step) const;
  Metrics Validate();
  void AnnounceValidation();
  bool ReachedGoal() const;

  bool NextStepWouldMissDeadline() const;
  void Rank(const Metrics& line);
  void BeginSave();
  Seconds TimeLeft(Seconds step_time);
  void Note(const Report& report);
  void Commit();
  void LogMetrics(int64_t step, const Metrics& line);
  void Log(const std::function<void()>& write);
  std::string DescribeLogFailure() const;
  void Enter(LaunchStage stage);
  void Tell(const std::function<void(Standing&)>& change);

  const PreparedJob& job_;
  const JobConfig& config_;
  const Launch& launch_;
  const LoopSettings settings_;

  LaunchStage stage_ = LaunchStage::kStarting;
  std::mutex standing_mutex_;  // The writer's thread tells of its commits.
  Standing standing_;

  // These are empty if checkpointing is off.
  JobIdentity identity_;
  std::optional<CheckpointDir> dir_;
  std::optional<ResumePoint> resumed_;
  std::optional<CheckpointWriter> writer_;
  LatestStatus saved_;  // Of the newest checkpoint, which may still be being written.

  TrainingInfo info_;  // As of the last finished step.
  DataCursor cursor_;
  Groups groups_;
  std::unique_ptr<TrainingAlgorithm> algorithm_;  // Null if the run finished in an earlier launch.
  std::optional<LogFolder> log_;
  std::optional<std::string> log_failure_;  // The first.
  JobResult result_;

  Forecast step_times_;
  Forecast validation_times_;
  int64_t first_step_ = 1;       // Of this launch.
  Seconds later_steps_time_{0};  // Of the steps after that one, which also warms up.
  std::vector<std::string> validation_lines_;
  bool noted_ = false;
  bool warned_unranked_ = false;
};

}  // namespace reins
