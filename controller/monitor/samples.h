#pragma once

#include <cstdint>
#include <filesystem>
#include <vector>

#include "base/json.h"

namespace reins::monitor {

struct SampleQuery {
  bool validation = false;
  int64_t step = 0;
  bool or_earlier = false;  // Samples are written in the background, so those of the latest step may not be there yet.
  int64_t offset = 0;       // 0, or the `next` of an earlier reply.
};

// A page of the rollouts that a job logged, from the last of `folders` that has the step: `step` (null if none has),
// `samples`, and `next` (null after the last). Long texts lose their middle. Throws InputError for a damaged file.
Json ReadSamples(const std::vector<std::filesystem::path>& folders, const SampleQuery& query);

}  // namespace reins::monitor
