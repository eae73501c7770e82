#include "algorithms/data_order.h"

#include <numeric>

#include "algorithms/streams.h"
#include "base/error.h"
#include "data/shuffle.h"

namespace reins {

DataOrder::DataOrder(int64_t rows, int64_t rows_per_step, bool shuffle, uint64_t seed)
    : rows_(rows), rows_per_step_(rows_per_step), shuffle_(shuffle), key_(StreamKey(seed, Stream::kShuffle)) {
  REINS_CHECK(rows_per_step > 0 && rows >= rows_per_step);
}

std::vector<int64_t> DataOrder::RowsOf(int64_t step) {
  std::vector<int64_t> rows(rows_per_step_);
  std::iota(rows.begin(), rows.end(), (step - 1) % steps_per_epoch() * rows_per_step_);
  if (!shuffle_) return rows;
  if (const int64_t epoch = (step - 1) / steps_per_epoch(); epoch != epoch_) {
    epoch_ = epoch;
    order_ = Permutation(rows_, SubKey(key_, epoch));
  }
  for (int64_t& row : rows) row = order_[row];
  return rows;
}

}  // namespace reins
