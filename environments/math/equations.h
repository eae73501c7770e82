#pragma once

#include <vector>

#include "environments/math/evaluator.h"

namespace reins::math {

// One sign of a relation and its two sides, turned so that the sign is never kGreater or kAtLeast.
struct Link {
  const Expression* left;
  Expression::Sign sign;
  const Expression* right;
};

// Of an assignment, only its ends: x = 2 + 3 = 5 says that x = 5.
std::vector<Link> Links(const Expression& relation);

// The value of `variable` at which the sides are equal, if their difference is linear in it; or undefined.
Number Solve(const Link& link, std::string_view variable, int sample, Evaluator& evaluator);

// Whether two links with the same sign have the same solutions, as 2x + 4y = 6 and x = 3 - 2y do.
bool SameSolutions(const Link& a, const Link& b, Evaluator& evaluator);

}  // namespace reins::math
