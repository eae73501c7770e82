#pragma once

#include <cstdint>
#include <vector>

#include "base/arithmetic.h"
#include "spec/page_size.h"

namespace reins {

// Cached tokens that fill pages from the start: DecodeContext::pages[first_page], and the entries after it.
struct PagedRun {
  int32_t first_page = 0;
  int32_t tokens = 0;

  int32_t Pages() const { return static_cast<int32_t>(CeilDiv(tokens, kPageTokens)); }
};

// What each row of a decode step attends to: its group's prompt, then its own tokens, this step's included.
struct DecodeContext {
  struct Group {
    PagedRun prompt;  // May be empty.
    int32_t first_row = 0;
    int32_t rows = 0;
  };

  std::vector<int32_t> pages;
  std::vector<Group> groups;  // They cover the rows, in order.
  std::vector<PagedRun> own;  // By row. Successive tokens of one sequence are adjacent rows, with one first_page.
};

// A slot names one token's place in the cache.
inline int32_t SlotOf(const int32_t* pages, int64_t token) {
  return static_cast<int32_t>((pages[token / kPageTokens] * kPageTokens) + (token % kPageTokens));
}
inline constexpr int32_t kNoSlot = -1;

}  // namespace reins
