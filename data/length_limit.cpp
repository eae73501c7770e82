#include "data/length_limit.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"

namespace reins {

// Most data passes at its first row. The others tried are spread evenly, in case the file is sorted by length.
void RequireARowThatFits(int64_t rows, const std::function<RowLength(int64_t)>& measure, const std::string& what,
                         int64_t limit) {
  if (rows == 0) return;
  constexpr int64_t kMostTried = 1000;
  const int64_t tried = std::min(rows, kMostTried);
  size_t shortest = SIZE_MAX;
  for (int64_t i = 0; i < tried; ++i) {
    const RowLength length = measure(i * rows / tried);
    if (!length.overlong) return;
    shortest = std::min(shortest, length.tokens);
  }
  throw ConfigError("data.max_input_seq_length",
                    absl::StrCat("all ", tried, " ", what, tried < rows ? " that were tried" : "",
                                 " reach the limit of ", limit, " tokens, so all would be masked. The shortest has ",
                                 shortest, ": raise this and policy.max_total_sequence_length above that"));
}

}  // namespace reins
