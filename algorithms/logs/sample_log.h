#pragma once

#include <cstddef>
#include <filesystem>
#include <string>

#include "algorithms/rollouts/rollout.h"

namespace reins {

// Writes a JSON line for each sample, of as many leading groups as fit `most_bytes`. docs/reference/logs.md lists the
// fields. Per-token fields cover the prompt too, and their numbers read back as exactly the same 32-bit floats.
void WriteSampleLog(const Rollout& rollout, const std::filesystem::path& file, size_t most_bytes);

// One sample for people to read, with control characters escaped.
std::string DescribeSample(const Rollout& rollout, size_t sample);

}  // namespace reins
