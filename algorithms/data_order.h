#pragma once

#include <cstdint>
#include <vector>

namespace reins {

// Which training rows each step takes. That depends on the step's number alone, not on the steps before it.
// An epoch drops the rows that do not fill a last step.
class DataOrder {
 public:
  // There must be enough rows for one step.
  DataOrder(int64_t rows, int64_t rows_per_step, bool shuffle, uint64_t seed);

  int64_t steps_per_epoch() const { return rows_ / rows_per_step_; }

  // Steps count from 1, across epochs.
  std::vector<int64_t> RowsOf(int64_t step);

 private:
  int64_t rows_;
  int64_t rows_per_step_;
  bool shuffle_;
  uint64_t key_;
  int64_t epoch_ = -1;  // The one that `order_` is for.
  std::vector<int64_t> order_;
};

}  // namespace reins
