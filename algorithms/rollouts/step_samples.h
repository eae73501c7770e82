#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "algorithms/data_cursor.h"
#include "algorithms/rollouts/rollout_source.h"

namespace reins {

// What a step trains on, with its rewards scaled and shaped, and with cut-off responses masked if the config says so.
struct StepSamples {
  std::shared_ptr<Rollout> rollout;
  Metrics metrics;
  std::string notice;
};

// Rolls out the cursor's next batch. With dynamic sampling it draws batches until enough groups have rewards that
// differ: it returns nothing if the data ends first, and throws Error at the config's limit.
std::optional<StepSamples> DrawSamples(const JobConfig& job, RolloutSource& source, int64_t step, DataCursor& data,
                                       Timings& timings);

}  // namespace reins
