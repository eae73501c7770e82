#pragma once

// Grades a reply as the Math-Verify library does in NeMo RL; docs/reference/math.md has the rules and the differences.
// Any thread may call these, with any bytes. They do not throw, and take time about linear in the reply's length,
// plus a bounded amount of arithmetic.

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace reins {

struct MathVerdict {
  bool correct = false;
  std::optional<std::string> answer;  // What the reply was taken to say, if anything.
};

// `truth` is LaTeX without a box. The answer may be anywhere in `reply`.
MathVerdict VerifyMath(std::string_view reply, std::string_view truth);

// The same, where the answer is the reply's last number.
MathVerdict VerifyLastNumber(std::string_view reply, std::string_view truth);

// What a truth is read as. Text matches only the same text, apart from spaces, fonts and letter case.
enum class TruthKind : uint8_t { kNumber, kOtherMath, kText };

TruthKind ClassifyTruth(std::string_view truth);

}  // namespace reins
