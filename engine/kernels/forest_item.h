#pragma once

#include <cstdint>

namespace reins {

inline constexpr int kForestItemRows = 128;
// An item of queries meets this many keys at a time, and an item of keys this many queries.
inline constexpr int kForestKeyStep = 128;
inline constexpr int kForestQueryStep = 64;

struct RowSpan {
  int32_t begin = 0;
  int32_t end = 0;
};

// Adjacent queries and the keys that they see, or adjacent keys and queries that see them. The rows are of one trunk,
// or of the branches of one tree, so short branches fill an item together.
struct ForestItem {
  static constexpr int32_t kWhole = -1;

  RowSpan rows;
  RowSpan own;            // Met by the rows of the same segment, causally.
  RowSpan across;         // Met by all the rows: the trunk's keys, or the branches' queries.
  int32_t part = kWhole;  // Where its result goes, if other items have the same rows.
};

// Rows whose result is the sum of some parts.
struct ForestSum {
  RowSpan rows;
  RowSpan parts;
};

}  // namespace reins
