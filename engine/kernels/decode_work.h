#pragma once

#include <vector>

#include "engine/kernels/decode_context.h"
#include "engine/kernels/decode_item.h"

namespace reins {

// A decode step's attention, cut into items of similar size. Each item is run once for every KV head, and a row's
// partial results are then merged. A group's rows share the items of its prompt, so the prompt is read once.
struct DecodeWork {
  std::vector<DecodeItem> items;     // Longest first.
  std::vector<int32_t> part_starts;  // Row r's partial results are [part_starts[r], part_starts[r + 1]).
};

class DecodeWorkPlanner {
 public:
  // Long runs are split so that a few rows can still fill a GPU that runs `items_at_once`.
  DecodeWorkPlanner(int64_t max_rows, int64_t heads_per_kv_head, int64_t items_at_once);

  // `part_starts` covers max_rows.
  DecodeWork Plan(const DecodeContext& context) const;

  // Bounds on any plan.
  int64_t MaxItems() const { return (2 * max_rows_) + (2 * items_at_once_); }
  int64_t MaxParts() const { return (2 * max_rows_) + (2 * items_at_once_ * rows_per_item_); }

 private:
  int64_t MostPages(const DecodeContext& context) const;

  int64_t max_rows_;
  int32_t rows_per_item_;
  int64_t items_at_once_;
};

}  // namespace reins
