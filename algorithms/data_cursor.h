#pragma once

#include <cstdint>
#include <optional>
#include <vector>

namespace reins {

// In rows and not batches, so that it keeps its meaning if a resumed run has another batch size.
struct DataPosition {
  int64_t epoch = 0;  // From 0.
  int64_t rows = 0;   // Taken in that epoch.

  bool operator==(const DataPosition&) const = default;
};

// Deals out the training rows in batches, epoch after epoch. An epoch drops the rows that do not fill a last batch.
// What comes next depends on the position alone.
class DataCursor {
 public:
  struct Settings {
    int64_t rows = 0;
    int64_t rows_per_batch = 1;
    int64_t epochs = 1;
    bool shuffle = false;
    uint64_t seed = 0;
  };

  DataCursor(const Settings& settings, DataPosition position);

  // Places in the training data, or nothing once the last epoch is over.
  std::optional<std::vector<int64_t>> Next();

  int64_t BatchesLeft() const;  // INT64_MAX if there are more.
  DataPosition position() const { return position_; }

 private:
  Settings settings_;
  DataPosition position_;
  int64_t ordered_epoch_ = -1;  // The one that `order_` is for.
  std::vector<int64_t> order_;
};

}  // namespace reins
