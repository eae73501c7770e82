#pragma once

#include <filesystem>
#include <list>
#include <string>

#include "base/clock.h"
#include "spec/config/job_config.h"

namespace reins {

// What is known of a launch's place in its training run.
struct Lineage {
  std::string job;         // Unique among all jobs anywhere, and the same in each attempt.
  bool restarted = false;  // It is not the job's first attempt.
  bool resumed = false;    // From a checkpoint, which may be another job's.
};

// W&B and MLflow, as far as the config enables them. Each is a process that runs tracker.py, which follows the log
// folder's config.yaml, metrics.jsonl and status.json, so nothing here is told of a step. Whatever goes wrong with one
// costs one warning, and nothing is thrown.
class Trackers {
 public:
  Trackers(const JobConfig& config, const std::filesystem::path& log_folder, const Lineage& lineage);
  // Write the final status first. Gives the trackers 30 s, or half of cluster.stall_timeout_seconds if that is less, to
  // send the rest, and kills them 2 s after that.
  ~Trackers();
  Trackers(const Trackers&) = delete;
  Trackers& operator=(const Trackers&) = delete;

 private:
  class Process;

  Seconds patience_;
  std::list<Process> processes_;
};

// The text of tracker.py.
extern const char* const kTrackerScript;

}  // namespace reins
