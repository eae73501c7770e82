#pragma once

#include <ATen/Context.h>

namespace reins {

// While one exists, libtorch adds in a fixed order instead of with atomics, so that runs repeat bit for bit. It is not
// left on, because it also slows operations that have no such sums.
class FixedOrderOfSums {
 public:
  FixedOrderOfSums() {
    at::globalContext().setDeterministicFillUninitializedMemory(false);
    at::globalContext().setDeterministicAlgorithms(true, /*warn_only=*/false);
  }
  ~FixedOrderOfSums() { at::globalContext().setDeterministicAlgorithms(false, /*warn_only=*/false); }
  FixedOrderOfSums(const FixedOrderOfSums&) = delete;
  FixedOrderOfSums& operator=(const FixedOrderOfSums&) = delete;
};

}  // namespace reins
