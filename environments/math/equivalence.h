#pragma once

#include "environments/math/expression.h"

namespace reins::math {

// Whether `answer` says what `truth` does, by the rules in docs/reference/math.md. The two are not interchangeable:
// the truth decides which forms are acceptable. False if deciding would take more than a fixed amount of work.
bool IsEquivalent(const Expression& truth, const Expression& answer);

}  // namespace reins::math
