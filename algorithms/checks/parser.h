#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "algorithms/checks/value.h"

namespace reins::checks {

// The tree of a Python expression.
struct Expression {
  enum Kind : uint8_t {
    kConstant,
    kName,           // words: the name.
    kList,           // operands: the items.
    kComprehension,  // operands: the item, what it goes through, and any conditions. words: the variables.
    kIndex,          // operands: the container and the key.
    kSlice,          // operands: the list, the start and the end.
    kCall,           // operands: the arguments. words: the function, then each argument's keyword or "".
    kMethod,         // operands: the object, then the arguments. words: the method.
    kArithmetic,     // operands: two. words: the sign.
    kComparison,     // operands: two or more. words: the signs between them.
    kNot,
    kAnd,
    kOr,
    kConditional,  // operands: the value, the condition and the other value.
  };

  Kind kind = kConstant;
  std::vector<Expression> operands;
  std::vector<std::string> words;
  Value constant;
};

// Throws Error, with the column, for text outside the language or past its limits of length and nesting.
Expression Parse(std::string_view text);

}  // namespace reins::checks
