#pragma once

#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "base/random.h"

namespace reins {

// 0 to size - 1 in an order that depends on the key alone. std::shuffle's would depend on the standard library.
inline std::vector<int64_t> Permutation(size_t size, uint64_t key) {
  std::vector<int64_t> order(size);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = 1; i < size; ++i) std::swap(order[i], order[SubKey(key, i) % (i + 1)]);
  return order;
}

}  // namespace reins
