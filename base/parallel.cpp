#include "base/parallel.h"

#include <sched.h>

#include <algorithm>
#include <future>
#include <vector>

namespace reins {

int UsableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return CPU_SETSIZE;  // It fails on a machine with more cores than the set holds.
}

size_t ParallelThreads() {
  constexpr int kMostThreads = 16;
  return std::min(UsableCores(), kMostThreads);
}

void ForEachInParallel(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t kLeastPerThread = 8;
  const size_t threads = std::clamp<size_t>(count / kLeastPerThread, 1, ParallelThreads());
  const auto run_share = [&](size_t share) {
    for (size_t i = count * share / threads; i < count * (share + 1) / threads; ++i) work(i);
  };
  std::vector<std::future<void>> others;
  for (size_t share = 1; share < threads; ++share) others.push_back(std::async(std::launch::async, run_share, share));
  run_share(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace reins
