#pragma once

#include <cstdint>

namespace reins {

// A random stream with no state: each value is a function of the keys that led to it, so results do not depend on
// the order of draws, the batch row or the worker. Chain it: SubKey(SubKey(seed, step), sample).
constexpr uint64_t SubKey(uint64_t key, uint64_t index) {
  // SplitMix64's finalizer. The key is mixed before the index joins it, so that nearby keys share no values.
  constexpr auto kMix = [](uint64_t x) {
    x = (x ^ (x >> 30U)) * 0xbf58476d1ce4e5b9ULL;
    x = (x ^ (x >> 27U)) * 0x94d049bb133111ebULL;
    return x ^ (x >> 31U);
  };
  return kMix(kMix(key) + ((index + 1) * 0x9e3779b97f4a7c15ULL));
}

// In [0, 1).
constexpr double UniformFromKey(uint64_t key) { return static_cast<double>(key >> 11U) * 0x1p-53; }

}  // namespace reins
