#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reins::math {

struct Token {
  enum class Kind : uint8_t {
    kNumeral,   // Such as 12, .5 or 1.5e-3.
    kSymbol,    // A letter, a Greek letter or a piece of text, by its name in lower case.
    kFunction,  // Without the backslash.
    kMark,      // Anything else, with one spelling for each meaning. The parser refuses those it does not know.
    kEnd,
  };

  Kind kind;
  std::string text;
};

// Splits what NormalizeLatex returned. The last token is kEnd.
std::vector<Token> Tokenize(std::string_view latex);

}  // namespace reins::math
