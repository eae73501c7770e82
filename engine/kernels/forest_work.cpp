#include "engine/kernels/forest_work.h"

#include <algorithm>
#include <limits>

#include "base/arithmetic.h"
#include "engine/kernels/dealing.h"

namespace reins {
namespace {

// What an item costs besides its steps, in steps: to start and end, and to write and add up a part.
constexpr int64_t kItemCost = 1;
constexpr int64_t kPartCost = 1;
constexpr int64_t kMostItemsForEachBlock = 4;

int32_t Steps(RowSpan span, int32_t step) { return static_cast<int32_t>(CeilDiv(span.end - span.begin, step)); }
int32_t Steps(const ForestItem& item, int32_t step) { return Steps(item.own, step) + Steps(item.across, step); }

void PutLongestFirst(std::vector<ForestItem>& items, int32_t step) {
  std::ranges::stable_sort(items, std::greater(), [step](const ForestItem& item) { return Steps(item, step); });
}

RowSpan StepsOf(RowSpan span, int32_t first, int32_t end) {
  const auto at = [&](int32_t step) {
    return std::clamp(span.begin + (step * kForestQueryStep), span.begin, span.end);
  };
  return {at(first), at(end)};
}

// A trunk's keys meet all the queries of its tree, which can be more than a block's share of the whole forest.
KeyWork Split(const std::vector<ForestItem>& keys, int64_t most_steps) {
  KeyWork work;
  for (const ForestItem& item : keys) {
    const int64_t steps = Steps(item, kForestQueryStep);
    const auto pieces = static_cast<int32_t>(CeilDiv(steps, most_steps));
    if (pieces == 1) {
      work.items.push_back(item);
      continue;
    }
    const int32_t own_steps = Steps(item.own, kForestQueryStep);
    const int32_t first_part = work.Parts();
    for (int32_t piece = 0; piece < pieces; ++piece) {
      const auto first = static_cast<int32_t>(steps * piece / pieces);
      const auto end = static_cast<int32_t>(steps * (piece + 1) / pieces);
      work.items.push_back({item.rows, StepsOf(item.own, first, end),
                            StepsOf(item.across, first - own_steps, end - own_steps), first_part + piece});
    }
    work.sums.push_back({item.rows, {first_part, first_part + pieces}});
  }
  PutLongestFirst(work.items, kForestQueryStep);
  return work;
}

int64_t BusiestBlock(const std::vector<ForestItem>& keys, int64_t kv_heads, int64_t blocks) {
  const int64_t tasks = std::ssize(keys) * kv_heads;
  int64_t busiest = 0;
  for (int64_t block = 0; block < blocks; ++block) {
    int64_t load = 0;
    for (int round = 0; TaskOfBlock(round, block, blocks) < tasks; ++round) {
      const ForestItem& item = keys[TaskOfBlock(round, block, blocks) / kv_heads];
      load += Steps(item, kForestQueryStep) + kItemCost + (item.part == ForestItem::kWhole ? 0 : kPartCost);
    }
    busiest = std::max(busiest, load);
  }
  return busiest;
}

}  // namespace

KeyWork SplitKeys(const std::vector<ForestItem>& keys, int64_t kv_heads, int64_t blocks) {
  int64_t steps = 1;
  for (const ForestItem& item : keys) steps += Steps(item, kForestQueryStep) * kv_heads;
  KeyWork best;
  int64_t least = std::numeric_limits<int64_t>::max();
  for (int64_t items = 1; items <= kMostItemsForEachBlock; ++items) {
    KeyWork work = Split(keys, CeilDiv(steps, blocks * items));
    if (const int64_t busiest = BusiestBlock(work.items, kv_heads, blocks); busiest < least) {
      least = busiest;
      best = std::move(work);
    }
  }
  return best;
}

ForestWork PlanForestWork(const Forest& forest) {
  std::vector<RowSpan> segments(forest.Rows());
  std::vector<ForestItem> queries;
  std::vector<ForestItem> keys;
  const auto mark = [&](const Segment& segment) {
    std::fill_n(segments.begin() + segment.begin, segment.rows, RowSpan{segment.begin, segment.End()});
  };
  const auto cut = [&](RowSpan all, RowSpan seen, RowSpan seen_by) {
    for (int32_t begin = all.begin; begin < all.end; begin += kForestItemRows) {
      const RowSpan rows{begin, std::min(begin + kForestItemRows, all.end)};
      queries.push_back({rows, {segments[begin].begin, rows.end}, seen});
      keys.push_back({rows, {begin, segments[rows.end - 1].end}, seen_by});
    }
  };
  for (const Tree& tree : forest.trees) {
    mark(tree.trunk);
    std::ranges::for_each(tree.branches, mark);
    const RowSpan trunk{tree.trunk.begin, tree.trunk.End()};
    const RowSpan crown =
        tree.branches.empty() ? RowSpan{} : RowSpan{tree.branches.front().begin, tree.branches.back().End()};
    cut(trunk, {}, crown);
    cut(crown, trunk, {});
  }
  PutLongestFirst(queries, kForestKeyStep);
  return {std::move(segments), std::move(queries), std::move(keys)};
}

}  // namespace reins
