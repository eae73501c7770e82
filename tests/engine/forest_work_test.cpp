#include "engine/kernels/forest_work.h"

#include <gtest/gtest.h>

#include <random>

namespace reins {
namespace {

Forest RandomForest(std::mt19937& random) {
  const auto length = [&] { return 1 + (random() % (random() % 2 == 0 ? 3 : 200)); };
  Batch batch;
  for (int32_t prompt = 0, prompts = 1 + static_cast<int32_t>(random() % 3); prompt < prompts; ++prompt) {
    batch.prompts.emplace_back(length());
    for (auto left = 1 + (random() % 4); left > 0; --left) batch.samples.push_back({prompt, Tokens(length())});
  }
  return PackForests(batch, 1 << 20).at(0);
}

// How often each pair of a query and a key is taken.
struct Pairs {
  explicit Pairs(int64_t rows) : rows(rows), counts(rows * rows, 0) {}

  void Add(RowSpan queries, RowSpan keys) {
    for (int64_t query = queries.begin; query < queries.end; ++query) {
      for (int64_t key = keys.begin; key < keys.end; ++key) ++counts[(query * rows) + key];
    }
  }

  int64_t rows;
  std::string counts;
};

Pairs Visible(const Forest& forest) {
  Pairs pairs(forest.Rows());
  const auto add = [&](const Segment& segment, const Segment& trunk) {
    pairs.Add({segment.begin, segment.End()}, {trunk.begin, trunk.End()});
    for (int32_t row = segment.begin; row < segment.End(); ++row) pairs.Add({row, row + 1}, {segment.begin, row + 1});
  };
  for (const Tree& tree : forest.trees) {
    add(tree.trunk, {});
    for (const Segment& branch : tree.branches) add(branch, tree.trunk);
  }
  return pairs;
}

RowSpan Overlap(RowSpan a, RowSpan b) { return {std::max(a.begin, b.begin), std::min(a.end, b.end)}; }

TEST(ForestWork, TakesEachVisiblePairOnce) {
  std::mt19937 random(1);
  int64_t sums = 0;
  for (int trial = 0; trial < 30; ++trial) {
    const Forest forest = RandomForest(random);
    const ForestWork work = PlanForestWork(forest);
    const KeyWork keys = SplitKeys(work.keys, 1 + (trial % 3), trial % 2 == 0 ? 5 : 132);
    Pairs by_queries(forest.Rows());
    for (const ForestItem& item : work.queries) {
      by_queries.Add(item.rows, item.across);
      for (int32_t row = item.rows.begin; row < item.rows.end; ++row) {
        by_queries.Add({row, row + 1}, Overlap(item.own, {work.segments[row].begin, row + 1}));
      }
    }
    Pairs by_keys(forest.Rows());
    std::vector<int> writes(forest.Rows());
    std::vector<int32_t> first_row_of_part(keys.Parts(), -1);
    for (const ForestItem& item : keys.items) {
      by_keys.Add(item.across, item.rows);
      for (int32_t row = item.rows.begin; row < item.rows.end; ++row) {
        by_keys.Add(Overlap(item.own, {row, work.segments[row].end}), {row, row + 1});
        if (item.part == ForestItem::kWhole) ++writes[row];
      }
      if (item.part == ForestItem::kWhole) continue;
      EXPECT_EQ(std::exchange(first_row_of_part.at(item.part), item.rows.begin), -1);
    }
    for (const ForestSum& sum : keys.sums) {
      for (int32_t row = sum.rows.begin; row < sum.rows.end; ++row) ++writes[row];
      for (int32_t part = sum.parts.begin; part < sum.parts.end; ++part)
        EXPECT_EQ(first_row_of_part[part], sum.rows.begin);
    }
    const Pairs visible = Visible(forest);
    EXPECT_TRUE(by_queries.counts == visible.counts) << "trial " << trial;
    EXPECT_TRUE(by_keys.counts == visible.counts) << "trial " << trial;
    EXPECT_EQ(writes, std::vector(forest.Rows(), 1));
    sums += std::ssize(keys.sums);
  }
  EXPECT_GT(sums, 0);
}

}  // namespace
}  // namespace reins
