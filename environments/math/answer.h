#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "environments/math/candidate.h"
#include "environments/math/expression.h"

namespace reins::math {

struct Answer {
  std::string text;                      // Normalized.
  std::optional<Expression> expression;  // Nothing if it cannot be read as maths.
};

// All of it, as if it stood in a box.
Answer ReadAnswer(std::string_view latex);

Answer ReadAnswer(const Candidate& candidate);

}  // namespace reins::math
