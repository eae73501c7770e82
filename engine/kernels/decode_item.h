#pragma once

#include <cstdint>

namespace reins {

// Query heads that one item attends for: its rows times the heads that share a KV head.
inline constexpr int kDecodeItemQueries = 64;

// Some adjacent rows of a decode step, and a run of cached tokens that all of them see.
struct DecodeItem {
  int32_t first_row;
  int32_t rows;
  int32_t first_page;  // Index into the context's pages.
  int32_t tokens;
  int32_t settled;  // How many of them earlier steps wrote, so that they can be read before this one writes.
  int32_t part;     // Which of each row's partial results this is.
};

}  // namespace reins
