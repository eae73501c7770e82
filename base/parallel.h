#pragma once

#include <cstddef>
#include <functional>

namespace reins {

// The cores that this process may run on. Under Slurm or `taskset`, the machine has more.
int UsableCores();

// How many threads share one piece of host work: one for each usable core, up to 16.
size_t ParallelThreads();

// Calls `work` for each index below `count`, on up to ParallelThreads. Of several failures, that of the lowest index is
// thrown.
void ForEachInParallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace reins
