#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reins {

// A stretch of a reply that could be its answer.
struct Candidate {
  enum class Kind : uint8_t {
    kBox,    // \boxed{...}
    kMath,   // Between LaTeX's delimiters, or a bare \frac.
    kPlain,  // A number, or arithmetic on numbers, in running text.
  };

  Kind kind;
  size_t begin;
  size_t end;
  std::string text;      // Without delimiters.
  bool in_math = false;  // Of a box.
};

// In order of position, the longer first. Takes linear time.
std::vector<Candidate> FindCandidates(std::string_view reply);

// The last number, wherever it stands, or an empty view. A minus that follows an operand or a word is not its sign.
std::string_view FindLastNumber(std::string_view reply);

}  // namespace reins
