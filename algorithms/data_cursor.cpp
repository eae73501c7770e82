#include "algorithms/data_cursor.h"

#include <algorithm>
#include <numeric>

#include "algorithms/streams.h"
#include "data/shuffle.h"

namespace reins {

DataCursor::DataCursor(const Settings& settings, DataPosition position) : settings_(settings), position_(position) {}

std::optional<std::vector<int64_t>> DataCursor::Next() {
  if (BatchesLeft() == 0) return std::nullopt;
  if (position_.rows + settings_.rows_per_batch > settings_.rows) position_ = {.epoch = position_.epoch + 1};
  std::vector<int64_t> rows(settings_.rows_per_batch);
  std::iota(rows.begin(), rows.end(), position_.rows);
  position_.rows += settings_.rows_per_batch;
  if (!settings_.shuffle) return rows;

  if (position_.epoch != ordered_epoch_) {
    ordered_epoch_ = position_.epoch;
    order_ = Permutation(settings_.rows, SubKey(StreamKey(settings_.seed, SeedUse::kShuffle), ordered_epoch_));
  }
  for (int64_t& row : rows) row = order_[row];
  return rows;
}

int64_t DataCursor::BatchesLeft() const {
  const int64_t per_epoch = settings_.rows / settings_.rows_per_batch;
  if (per_epoch == 0 || position_.epoch >= settings_.epochs) return 0;
  const int64_t in_this_epoch = std::max<int64_t>(settings_.rows - position_.rows, 0) / settings_.rows_per_batch;
  const int64_t later_epochs = settings_.epochs - position_.epoch - 1;
  if (later_epochs > (INT64_MAX - in_this_epoch) / per_epoch) return INT64_MAX;
  return in_this_epoch + (later_epochs * per_epoch);
}

}  // namespace reins
