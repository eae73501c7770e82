#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "environments/math/rational.h"

namespace reins {

struct Number {
  enum class Form : uint8_t { kInteger, kDecimal, kExpression };

  Rational face;  // 35 for 35%. Invalid for arithmetic that Rational cannot do, such as 9^{9^9}.
  Form form = Form::kExpression;
  bool percent = false;
};

// Reads a whole answer, in LaTeX or plain text, as arithmetic on numbers, with perhaps a unit after it and "x ="
// before. Nothing if it is anything else, or is longer than 1,000 characters.
std::optional<Number> ReadNumber(std::string_view answer);

// Also takes the end of any chain of equations, as a reply may state its answer: "2 + 3 = 5".
std::optional<Number> ReadResult(std::string_view answer);

// Exact, except that a decimal is compared at six places, and that a whole percentage also equals its face value.
bool SameNumber(const Number& a, const Number& b);

// The size of the unsigned numeral that `text` starts with, such as 12, .5 or 1,000.25; or 0.
// Any of `separators` may come before a group of three digits.
size_t NumeralSize(std::string_view text, std::string_view separators);

}  // namespace reins
