#include "engine/kernels/decode_work.h"

#include <algorithm>
#include <numeric>

namespace reins {
namespace {

// The kernel loads two pages at once, so a shorter item would finish no sooner.
constexpr int64_t kFewestPages = 2;

}  // namespace

DecodeWorkPlanner::DecodeWorkPlanner(int64_t max_rows, int64_t heads_per_kv_head, int64_t wanted_items)
    : max_rows_(max_rows),
      rows_per_item_(static_cast<int32_t>(kDecodeItemQueries / heads_per_kv_head)),
      wanted_items_(wanted_items) {}

DecodeWork DecodeWorkPlanner::Plan(const DecodeContext& context) const {
  int64_t all_pages = 0;
  for (const DecodeContext::Group& group : context.groups) {
    all_pages += group.prompt.Pages() * CeilDiv(group.rows, rows_per_item_);
  }
  for (const PagedRun& run : context.own) all_pages += run.Pages();
  const int64_t most_pages = std::max(kFewestPages, CeilDiv(all_pages, wanted_items_));

  DecodeWork work{{}, std::vector<int32_t>(max_rows_ + 1)};
  // Until the sum at the end, entry r + 1 counts row r's parts.
  int32_t* const parts = work.part_starts.data() + 1;
  const auto add = [&](int32_t first_row, int32_t rows, const PagedRun& run) {
    const int64_t pieces = CeilDiv(run.Pages(), most_pages);
    for (int64_t piece = 0; piece < pieces; ++piece) {
      const int64_t begin = run.Pages() * piece / pieces;
      const int64_t end = std::min<int64_t>(run.Pages() * (piece + 1) / pieces * kPageTokens, run.tokens);
      work.items.push_back({first_row, rows, static_cast<int32_t>(run.first_page + begin),
                            static_cast<int32_t>(end - (begin * kPageTokens)), parts[first_row]});
      for (int32_t row = first_row; row < first_row + rows; ++row) ++parts[row];
    }
  };
  for (const DecodeContext::Group& group : context.groups) {
    for (int32_t done = 0; done < group.rows; done += rows_per_item_) {
      add(group.first_row + done, std::min(rows_per_item_, group.rows - done), group.prompt);
    }
  }
  for (int32_t row = 0; row < std::ssize(context.own); ++row) add(row, 1, context.own[row]);

  std::partial_sum(work.part_starts.begin(), work.part_starts.end(), work.part_starts.begin());
  std::ranges::stable_sort(work.items, std::greater(), &DecodeItem::tokens);
  return work;
}

}  // namespace reins
