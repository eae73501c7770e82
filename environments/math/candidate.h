#pragma once

#include <absl/container/inlined_vector.h>

#include <cstdint>
#include <string_view>

namespace reins::math {

// A stretch of a reply that could be its answer.
struct Candidate {
  enum class Kind : uint8_t {
    kFormulas,    // Between LaTeX's delimiters, or a bare \frac. Perhaps several, as in "$1$ and $2$".
    kBoxes,       // From the reply's first box to its last brace.
    kNumber,      // In running text.
    kArithmetic,  // On numbers, in running text.
  };

  struct Part {
    std::string_view text;  // Without delimiters.
    bool percent = false;   // Whether that sign or word follows.
  };

  Kind kind;
  size_t begin;
  size_t end;
  absl::InlinedVector<Part, 1> parts;
};

}  // namespace reins::math
