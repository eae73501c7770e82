#pragma once

#include <cstdint>
#include <vector>

#include "spec/batch.h"

namespace reins {

// Consecutive rows of a forest, which attend causally to each other.
struct Segment {
  int32_t source = 0;  // A trunk's prompt, or a branch's sample, in the batch.
  int32_t begin = 0;
  int32_t rows = 0;

  int32_t End() const { return begin + rows; }
};

// A prompt once, and continuations that each attend to it.
//
// The prompt's last token is not in the trunk: it opens every branch. So row j of a branch predicts token j of its
// sample, and no trunk row needs logits. A prompt of one token has an empty trunk.
struct Tree {
  Segment trunk;
  std::vector<Segment> branches;
};

// A micro-batch, with no padding: the rows of all trunks, then the rows of all branches, both in the batch's order.
struct Forest {
  std::vector<Tree> trees;
  Tokens tokens;
  std::vector<int32_t> positions;
  int32_t trunk_rows = 0;
  size_t first_sample = 0;  // It holds the batch's samples from this one up to the next.
  size_t end_sample = 0;

  int64_t Rows() const { return std::ssize(tokens); }
};

// Attention kernels take scratch memory by the segment, so packing counts a shorter one as this long.
inline constexpr int64_t kShortestSegmentCost = 32;

// Splits a batch, in order, into forests of at most `max_rows`. A group that does not fit continues in the next forest
// with its prompt repeated; a sample that cannot fit gets a forest of its own. An empty sample adds only its trunk.
// Each run of `together` samples, such as a preference pair, is kept in one forest.
std::vector<Forest> PackForests(const Batch& batch, int64_t max_rows, size_t together = 1);

}  // namespace reins
