#include "engine/kernels/decode_work.h"

#include <algorithm>
#include <numeric>

namespace reins {
DecodeWorkPlanner::DecodeWorkPlanner(int64_t max_rows, int64_t heads_per_kv_head, int64_t items_at_once)
    : max_rows_(max_rows),
      rows_per_item_(static_cast<int32_t>(kDecodeItemQueries / heads_per_kv_head)),
      items_at_once_(items_at_once) {}

// Each item ends with a pause, so one round of them is best. Runs that do not divide evenly into one get two or more,
// in which short items make up for long ones.
int64_t DecodeWorkPlanner::MostPages(const DecodeContext& context) const {
  const auto items = [&](int64_t most_pages) {
    int64_t count = 0;
    for (const DecodeContext::Group& group : context.groups) {
      count += CeilDiv(group.prompt.Pages(), most_pages) * CeilDiv(group.rows, rows_per_item_);
    }
    for (const PagedRun& run : context.own) count += CeilDiv(run.Pages(), most_pages);
    return count;
  };
  const int64_t even = std::max<int64_t>(CeilDiv(items(1), items_at_once_), 1);
  for (int64_t pages = even; pages <= even + 1 + (even / 4); pages += 1 + (even / 16)) {
    if (items(pages) <= items_at_once_) return pages;
  }
  return CeilDiv(even, 2);
}

DecodeWork DecodeWorkPlanner::Plan(const DecodeContext& context) const {
  const int64_t most_pages = MostPages(context);
  DecodeWork work{{}, std::vector<int32_t>(max_rows_ + 1)};
  // Until the sum at the end, entry r + 1 counts row r's parts.
  int32_t* const parts = work.part_starts.data() + 1;
  const auto add = [&](int32_t first_row, int32_t rows, const PagedRun& run, int64_t settled) {
    const int64_t pieces = CeilDiv(run.Pages(), most_pages);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t begin = run.Pages() * piece / pieces;
      const int64_t end = std::min<int64_t>(run.Pages() * (piece + 1) / pieces * kPageTokens, run.tokens);
      work.items.push_back({first_row, rows, static_cast<int32_t>(run.first_page + begin),
                            static_cast<int32_t>(end - (begin * kPageTokens)),
                            static_cast<int32_t>(std::max<int64_t>(std::min(settled, end) - (begin * kPageTokens), 0)),
                            parts[first_row]});
      for (int32_t row = first_row; row < first_row + rows; ++row) ++parts[row];
    }
  };
  for (const DecodeContext::Group& group : context.groups) {
    for (int32_t done = 0; done < group.rows; done += rows_per_item_) {
      add(group.first_row + done, std::min(rows_per_item_, group.rows - done), group.prompt, group.prompt.tokens);
    }
  }
  for (int32_t row = 0, first = 0; row < std::ssize(context.own); ++row) {
    if (context.own[row].first_page != context.own[first].first_page) first = row;
    add(row, 1, context.own[row], context.own[first].tokens - 1);
  }

  std::partial_sum(work.part_starts.begin(), work.part_starts.end(), work.part_starts.begin());
  std::ranges::stable_sort(work.items, std::greater(), &DecodeItem::tokens);
  return work;
}

}  // namespace reins
