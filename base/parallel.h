#pragma once

#include <cstddef>
#include <functional>

namespace reins {

// Calls `work` for each index below `count`, on up to 16 cores. Of several failures, that of the lowest index is
// thrown.
void ForEachInParallel(size_t count, const std::function<void(size_t)>& work);

}  // namespace reins
