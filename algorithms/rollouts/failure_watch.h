#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "spec/config/job_config.h"

namespace reins {

// Decides when an environment fails too often for the job to go on. Each is judged alone, or a small data set's could
// fail for good unnoticed; and on a rollout's worth of samples, so that one bad row of that set stops nothing.
class FailureWatch {
 public:
  struct Tally {
    int64_t samples = 0;  // Those still to be answered too.
    int64_t failed = 0;
    std::string example;  // A row, and why it failed.
  };
  using Tallies = std::map<std::string, Tally>;  // Of one rollout, by environment.

  explicit FailureWatch(const JobConfig& config);

  // Throws Error if the share is too high already, however the rest of the rollout goes.
  void Check(const Tallies& rollout) const;
  // For a finished rollout. Returns a notice for each environment that failed in it.
  std::vector<std::string> Close(const Tallies& rollout);

 private:
  Tally WithEarlier(const std::string& environment, Tally tally) const;

  std::string key_;
  double most_;
  Tallies earlier_;  // Too few to be judged yet.
};

}  // namespace reins
