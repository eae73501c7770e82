#include "base/parallel.h"

#include <algorithm>
#include <future>
#include <thread>
#include <vector>

namespace reins {

void ForEachInParallel(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t kMostThreads = 16;
  constexpr size_t kLeastPerThread = 8;
  const size_t cores = std::clamp<size_t>(std::thread::hardware_concurrency(), 1, kMostThreads);
  const size_t threads = std::clamp<size_t>(count / kLeastPerThread, 1, cores);
  const auto run_share = [&](size_t share) {
    for (size_t i = count * share / threads; i < count * (share + 1) / threads; ++i) work(i);
  };
  std::vector<std::future<void>> others;
  for (size_t share = 1; share < threads; ++share) others.push_back(std::async(std::launch::async, run_share, share));
  run_share(0);
  for (std::future<void>& other : others) other.get();
}

}  // namespace reins
