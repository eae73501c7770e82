#include "environments/math/equations.h"

namespace reins::math {
namespace {

using Order = Number::Order;

Number Difference(const Link& link, const Point& point, Evaluator& evaluator) {
  return evaluator.Evaluate(*link.left, point) - evaluator.Evaluate(*link.right, point);
}

Names VariablesOf(const Link& link) {
  Names names = Variables(*link.left);
  names.merge(Variables(*link.right));
  return names;
}

bool AreProportional(const Link& a, const Link& b, Evaluator& evaluator) {
  const auto ratio = [&](int sample) {
    return Difference(a, {.sample = sample}, evaluator) / Difference(b, {.sample = sample}, evaluator);
  };
  const Number first = ratio(0);
  const Order sign = first.Compare(Number(0));
  const bool ordered = a.sign == Expression::kLess || a.sign == Expression::kAtMost;
  if (sign == Order::kEqual || (ordered && sign != Order::kGreater)) return false;
  return Evaluator::HoldsEverywhere(
      [&](int sample) { return sample == 0 ? Order::kUnknown : ratio(sample).Compare(first); });
}

// Solves `a` for each variable that it is linear in, and tries the solution in `b`.
bool Implies(const Link& a, const Link& b, Evaluator& evaluator) {
  bool solved = false;
  for (const std::string_view variable : VariablesOf(a)) {
    if (Solve(a, variable, 0, evaluator).Compare(Number(0)) == Order::kUnknown) continue;
    solved = Evaluator::HoldsEverywhere([&](int sample) {
      const Point point{.sample = sample, .variable = variable, .value = Solve(a, variable, sample, evaluator)};
      return evaluator.Evaluate(*b.left, point).Compare(evaluator.Evaluate(*b.right, point));
    });
    if (!solved) break;
  }
  return solved;
}

}  // namespace

std::vector<Link> Links(const Expression& relation) {
  const std::vector<Expression>& sides = relation.operands;
  if (relation.IsAssignment()) return {{&sides.front(), Expression::kEqual, &sides.back()}};
  std::vector<Link> links;
  for (size_t i = 0; i + 1 < sides.size(); ++i) {
    const auto sign = static_cast<Expression::Sign>(relation.text[i]);
    if (sign == Expression::kGreater || sign == Expression::kAtLeast) {
      links.push_back(
          {&sides[i + 1], sign == Expression::kGreater ? Expression::kLess : Expression::kAtMost, &sides[i]});
    } else {
      links.push_back({&sides[i], sign, &sides[i + 1]});
    }
  }
  return links;
}

Number Solve(const Link& link, std::string_view variable, int sample, Evaluator& evaluator) {
  const auto at = [&](int64_t value) {
    return Difference(link, {.sample = sample, .variable = variable, .value = Number(value)}, evaluator);
  };
  const Number start = at(0);
  const Number slope = at(1) - start;
  for (const int64_t value : {-37, 41}) {
    if (!(at(value) - start).Equals(slope * Number(value))) return {};
  }
  return -start / slope;
}

bool SameSolutions(const Link& a, const Link& b, Evaluator& evaluator) {
  if (VariablesOf(a).empty() || VariablesOf(b).empty()) return false;
  for (const Expression* side : {a.left, a.right, b.left, b.right}) {
    if (!side->IsScalar()) return false;
  }
  if (AreProportional(a, b, evaluator)) return true;
  return a.sign == Expression::kEqual && Implies(a, b, evaluator) && Implies(b, a, evaluator);
}

}  // namespace reins::math
