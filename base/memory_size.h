#pragma once

#include <unistd.h>

#include <cstdint>

namespace reins {

inline constexpr int64_t kMiB = int64_t{1} << 20;
inline constexpr int64_t kGiB = int64_t{1} << 30;

constexpr double Gib(int64_t bytes) { return static_cast<double>(bytes) / kGiB; }

inline int64_t PhysicalMemoryBytes() { return sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE); }

}  // namespace reins
