#include "spec/packing.h"

#include <algorithm>

#include "base/error.h"

namespace reins {
namespace {

int64_t Cost(int64_t rows) { return rows == 0 ? 0 : std::max(rows, kShortestSegmentCost); }

Segment AddRows(Forest& forest, int32_t source, Tokens::const_iterator begin, Tokens::const_iterator end,
                int32_t position) {
  const Segment segment{source, static_cast<int32_t>(forest.Rows()), static_cast<int32_t>(end - begin)};
  forest.tokens.insert(forest.tokens.end(), begin, end);
  for (int32_t row = 0; row < segment.rows; ++row) forest.positions.push_back(position + row);
  return segment;
}

bool OpensTree(const Batch& batch, size_t first, size_t sample) {
  return sample == first || batch.samples[sample].prompt != batch.samples[sample - 1].prompt;
}

Forest BuildForest(const Batch& batch, size_t first, size_t last) {
  Forest forest{.first_sample = first, .end_sample = last};
  for (size_t i = first; i < last; ++i) {
    if (!OpensTree(batch, first, i)) continue;
    const Tokens& prompt = batch.prompts[batch.samples[i].prompt];
    forest.trees.push_back({AddRows(forest, batch.samples[i].prompt, prompt.begin(), prompt.end() - 1, 0), {}});
  }
  forest.trunk_rows = static_cast<int32_t>(forest.Rows());

  size_t trees = 0;
  for (size_t i = first; i < last; ++i) {
    if (OpensTree(batch, first, i)) ++trees;
    const Sample& sample = batch.samples[i];
    if (sample.tokens.empty()) continue;
    Tree& tree = forest.trees[trees - 1];
    Tokens inputs{batch.prompts[sample.prompt].back()};
    inputs.insert(inputs.end(), sample.tokens.begin(), sample.tokens.end() - 1);
    tree.branches.push_back(AddRows(forest, static_cast<int32_t>(i), inputs.begin(), inputs.end(), tree.trunk.rows));
  }
  return forest;
}

}  // namespace

std::vector<Forest> PackForests(const Batch& batch, int64_t max_rows, size_t together) {
  REINS_CHECK(batch.samples.size() % together == 0);
  std::vector<Forest> forests;
  for (size_t first = 0, last = 0; first < batch.samples.size(); first = last) {
    for (int64_t cost = 0; last < batch.samples.size(); last += together) {
      int64_t added = 0;
      for (size_t i = last; i < last + together; ++i) {
        added += Cost(std::ssize(batch.samples[i].tokens));
        if (OpensTree(batch, first, i)) added += Cost(std::ssize(batch.prompts[batch.samples[i].prompt]) - 1);
      }
      cost += added;
      if (cost > max_rows && last > first && added > 0) break;
    }
    Forest forest = BuildForest(batch, first, last);
    if (forest.Rows() > 0) forests.push_back(std::move(forest));
  }
  return forests;
}

}  // namespace reins
