#pragma once

#include <vector>

#include "engine/kernels/forest_item.h"
#include "spec/packing.h"

namespace reins {

// Attention over a forest, as items for a fixed number of blocks. Each list of items has the longest first, and holds
// each pair of a query and a key that it sees exactly once.
struct ForestWork {
  std::vector<RowSpan> segments;  // That of each row.
  std::vector<ForestItem> queries;
  std::vector<ForestItem> keys;
  std::vector<ForestSum> sums;  // Of the items of keys that were too long for one block.

  int32_t Parts() const { return sums.empty() ? 0 : sums.back().parts.end; }
};

// Each item of keys is one task for each KV head, and tasks are dealt to the blocks back and forth.
ForestWork PlanForestWork(const Forest& forest, int64_t kv_heads, int64_t blocks);

}  // namespace reins
