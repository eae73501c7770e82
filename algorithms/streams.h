#pragma once

#include <cstdint>

#include "base/random.h"

namespace reins {

// The uses of a job's seed. Changing a number changes every run.
enum class SeedUse : uint8_t { kShuffle = 0, kTrainingRollout = 1, kValidationRollout = 2, kSyntheticPrompts = 3 };

constexpr uint64_t StreamKey(uint64_t seed, SeedUse stream) { return SubKey(seed, static_cast<uint64_t>(stream)); }

}  // namespace reins
