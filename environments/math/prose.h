#pragma once

// Numbers and arithmetic in running text.

#include <optional>
#include <string>
#include <string_view>

#include "environments/math/candidate.h"

namespace reins::math {

// Each returns the size of what the text starts with, or 0.
size_t CurrencySize(std::string_view text);
size_t PercentSize(std::string_view text);
// Without a sign: 12, .5 or 1,000.25. Any of `separators` may come before a group of three digits.
size_t NumeralSize(std::string_view text, std::string_view separators);

// Finds them only after whitespace, an equals sign or nothing, so the 2 of "H2O" or "x^2" is none.
// `at` is the position of that character, or 0.
class ProseFinder {
 public:
  explicit ProseFinder(std::string_view reply) : reply_(reply) {}

  // With `is_result`, it must not be the left side of an equation.
  std::optional<Candidate> NumberAt(size_t at, bool is_result = false) const;
  std::optional<Candidate> ArithmeticAt(size_t at, bool is_result = false);
  std::optional<Candidate> EitherAt(size_t at, bool is_result = false);

 private:
  size_t StartAfter(size_t at) const;
  bool IsBeforeEquals(size_t at) const;

  std::string_view reply_;
  // The last run of digits and operators that had no arithmetic, so that it is not read again from each of its spaces.
  size_t barren_begin_ = 0;
  size_t barren_end_ = 0;
};

// What those found, for the parser. Empty if it is not well formed, as "3 4 + 5" is not.
std::string ProseToLatex(const Candidate& candidate);

// The last number, wherever it stands, or an empty view. A minus that follows an operand or a word is not its sign.
std::string_view FindLastNumber(std::string_view reply);

}  // namespace reins::math
