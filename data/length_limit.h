#pragma once

#include <cstdint>
#include <functional>
#include <string>

namespace reins {

struct RowLength {
  size_t tokens = 0;
  bool overlong = false;
};

// Throws InputError if data.max_input_seq_length, which is `limit`, would mask all of up to 1,000 rows spread over the
// first `rows`. `what` names them, as in "training prompts".
void RequireARowThatFits(int64_t rows, const std::function<RowLength(int64_t)>& measure, const std::string& what,
                         int64_t limit);

}  // namespace reins
