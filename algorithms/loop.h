#pragma once

#include <atomic>
#include <cstdint>

#include "algorithms/algorithm.h"
#include "algorithms/data_order.h"
#include "algorithms/job.h"
#include "algorithms/log_folder.h"

namespace reins {

// The one training loop: epochs, validation, stopping, saving and logging, for every algorithm.
// What it is given must outlive it.
class Loop {
 public:
  Loop(const PreparedJob& job, const Groups& groups, const Clock& clock, const std::atomic<bool>& stop,
       const ProgressSink& progress);

  // As RunJob. Call it once.
  JobResult Run();

 private:
  void RunSteps();
  bool RunStep(int64_t step);
  bool ValidationIsDue(int64_t step) const;
  Metrics Validate(int64_t step);
  void AnnounceValidation(int64_t step, const Metrics& line);
  bool ReachesGoal(const Metrics& line) const;
  void SaveModel(Timings& timings);
  Seconds TimeLeft(int64_t step, Seconds step_time);
  void NoteOverlongPrompts(const Report& report);

  const PreparedJob& job_;
  PolicyGroup& policy_;
  const Clock& clock_;
  const std::atomic<bool>& stop_;
  const ProgressSink& progress_;
  LoopSettings settings_;
  std::unique_ptr<TrainingAlgorithm> algorithm_;
  DataOrder order_;
  LogFolder log_;

  JobResult result_;
  Seconds later_steps_time_{0};  // Of the steps after the first, which also warms up.
  std::vector<std::string> samples_to_print_;
  bool noted_overlong_ = false;
};

}  // namespace reins
