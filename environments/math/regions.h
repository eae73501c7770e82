#pragma once

#include "environments/math/evaluator.h"

namespace reins::math {

// Whether both describe the same real numbers. Each is an interval, a set of numbers, a union, intersection or
// difference of such, or inequalities in one variable. False for anything else.
bool SameRegion(Expression a, const Expression& b, Evaluator& evaluator);

}  // namespace reins::math
