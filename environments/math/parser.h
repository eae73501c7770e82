#pragma once

#include <optional>
#include <string_view>

#include "environments/math/expression.h"

namespace reins::math {

inline constexpr size_t kMaxAnswerBytes = 2000;

// Reads the whole of what NormalizeLatex returned. Nothing if it is not maths that we know, is longer than
// kMaxAnswerBytes, or is nested too deeply.
std::optional<Expression> Parse(std::string_view latex);

// Answers that were given together, as one set.
Expression Gather(std::vector<Expression> answers);

Expression AsPercent(Expression number);

}  // namespace reins::math
