#pragma once

#include <vector>

#include "engine/kernels/forest_item.h"
#include "spec/packing.h"

namespace reins {

// Attention over a forest, as items. Each list of items holds each pair of a query and a key that it sees exactly once.
struct ForestWork {
  std::vector<RowSpan> segments;    // That of each row.
  std::vector<ForestItem> queries;  // Longest first.
  std::vector<ForestItem> keys;     // For SplitKeys.
};

ForestWork PlanForestWork(const Forest& forest);

// What only a backward pass needs: the items of keys, cut so that a fixed number of blocks get even shares.
struct KeyWork {
  std::vector<ForestItem> items;  // Longest first.
  std::vector<ForestSum> sums;    // Of those that were too long for one block.

  int32_t Parts() const { return sums.empty() ? 0 : sums.back().parts.end; }
};

// Each item is one task for each KV head, and tasks are dealt to the blocks by TaskOfBlock.
KeyWork SplitKeys(const std::vector<ForestItem>& keys, int64_t kv_heads, int64_t blocks);

}  // namespace reins
