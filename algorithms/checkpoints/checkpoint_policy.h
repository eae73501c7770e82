#pragma once

// When to save, what to keep and when to stop. These decisions touch no file and no clock.

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <set>

#include "base/clock.h"
#include "spec/config/job_config.h"
#include "spec/training.h"

namespace reins {

bool SaveIsPeriodic(const CheckpointingConfig& config, int64_t step);

// `values` has every checkpoint, with its value of metric_name if it has one.
std::set<int64_t> StepsToKeep(const CheckpointingConfig& config,
                              const std::map<int64_t, std::optional<double>>& values);

// Throws the ConfigError for a metric_name that is not among `reported`, which are named as in metrics.jsonl.
[[noreturn]] void RefuseMetric(const CheckpointMetric& metric, const Metrics& reported);

// A cautious guess, for a launch that has not timed one yet, at how many steps' time a validation takes.
double ValidationInSteps(const JobConfig& config, int64_t validation_rows, int64_t sets);

// How long something will take next time: the longest of its last few times, since stopping a step too early costs
// little and stopping too late costs every step since the last save.
class Forecast {
 public:
  void Add(Seconds time);
  Seconds Or(Seconds guess) const;

 private:
  std::deque<Seconds> recent_;
};

// What would come between now and the end of a save after the next step.
struct WorkAhead {
  Seconds step{0};
  Seconds validation{0};  // 0 unless one is due at that step.
  Seconds save{0};
  bool saving_now = false;  // Another save comes first, or is still being written.

  Seconds Total() const { return step + validation + (saving_now ? 2 : 1) * save; }
};

}  // namespace reins
