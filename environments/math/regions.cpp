#include "environments/math/regions.h"

#include <algorithm>
#include <array>
#include <span>

#include "environments/math/equations.h"

namespace reins::math {
namespace {

using Kind = Expression::Kind;
using Order = Number::Order;

// Two regions are the same if they agree at each boundary of either, and just beside it.
class Regions {
 public:
  explicit Regions(Evaluator& evaluator) : evaluator_(evaluator) {}

  bool Same(const Expression& a, const Expression& b) {
    if (!AddBoundaries(a) || !AddBoundaries(b)) return false;
    const Number step = Number(1) / Number(10'000'000'000);
    return std::ranges::all_of(boundaries_, [&](const Number& boundary) {
      return std::ranges::all_of(std::array{boundary - step, boundary, boundary + step},
                                 [&](const Number& x) { return Contains(a, x) == Contains(b, x); });
    });
  }

 private:
  // Each returns false if it is given something that is no region.
  bool AddBoundaries(const Expression& region) {
    if (region.kind == Kind::kRelation) return AddSolutions(region);
    if (!region.IsCollection()) return false;
    if (region.kind != Kind::kTuple && region.kind != Kind::kSet) {
      return std::ranges::all_of(region.operands, [&](const Expression& part) { return AddBoundaries(part); });
    }
    if (region.kind == Kind::kTuple) {
      if (!region.IsPair()) return false;
      const Expression& low = region.operands[0];
      if (low.InfinitySign() > 0 || Locate(evaluator_.Evaluate(low), region.operands[1]) == Order::kGreater)
        return false;
    }
    return std::ranges::all_of(region.operands, [&](const Expression& end) {
      if (end.InfinitySign() != 0) return region.kind == Kind::kTuple;
      boundaries_.push_back(evaluator_.Evaluate(end));
      const Order sign = boundaries_.back().Compare(Number(0));
      return IsConstant(end) && sign != Order::kUnknown && sign != Order::kApart;
    });
  }

  bool AddSolutions(const Expression& relation) {
    const Names variables = Variables(relation);
    if (variables.size() != 1 || !variable_.empty()) return false;
    if (!std::ranges::all_of(relation.operands, &Expression::IsScalar)) return false;
    variable_ = *variables.begin();
    bool linear = true;
    for (const Link& link : Links(relation)) {
      if (link.left->InfinitySign() != 0 || link.right->InfinitySign() != 0) continue;
      const Number solution = Solve(link, variable_, 0, evaluator_);
      if (solution.Equals(solution)) {
        boundaries_.push_back(solution);
      } else if (link.sign == Expression::kEqual || link.sign == Expression::kUnequal) {
        return false;  // No search would find the lone points that were left out.
      } else {
        linear = false;
      }
    }
    // Where it cannot be solved, the other region's boundaries are still checked, and these find missing parts.
    for (int64_t i = -24; !linear && i <= 24; ++i) boundaries_.push_back(Number(i * i * i) / Number(27));
    return true;
  }

  Order Locate(const Number& x, const Expression& bound, const Point& point = {}) {
    if (const int sign = bound.InfinitySign(); sign != 0) return sign > 0 ? Order::kLess : Order::kGreater;
    return x.Compare(evaluator_.Evaluate(bound, point));
  }

  bool Holds(const Link& link, const Number& x) {
    const Point point{.variable = variable_, .value = x};
    if (const int sign = link.left->InfinitySign(); sign != 0) return sign < 0;
    const Order order = Locate(evaluator_.Evaluate(*link.left, point), *link.right, point);
    if (order == Order::kEqual) return link.sign == Expression::kEqual || link.sign == Expression::kAtMost;
    return link.sign == Expression::kUnequal || (link.sign != Expression::kEqual && order == Order::kLess);
  }

  bool Contains(const Expression& region, const Number& x) {
    if (!evaluator_.Spend(1 + (x.bits() / 256))) return false;
    const std::span<const Expression> parts = region.operands;
    const auto contains = [&](const Expression& part) { return Contains(part, x); };
    switch (region.kind) {
      case Kind::kUnion:
        return std::ranges::any_of(parts, contains);
      case Kind::kIntersection:
        return std::ranges::all_of(parts, contains);
      case Kind::kDifference:
        return contains(parts[0]) && std::ranges::none_of(parts.subspan(1), contains);
      case Kind::kSet:
        return std::ranges::any_of(parts, [&](const Expression& member) { return Locate(x, member) == Order::kEqual; });
      case Kind::kRelation:
        return std::ranges::all_of(Links(region), [&](const Link& link) { return Holds(link, x); });
      default:
        const Order low = Locate(x, parts[0]);
        const Order high = Locate(x, parts[1]);
        return (low == Order::kGreater || (low == Order::kEqual && region.text[0] == '[')) &&
               (high == Order::kLess || (high == Order::kEqual && region.text[1] == ']'));
    }
  }

  Evaluator& evaluator_;
  std::vector<Number> boundaries_ = {Number(0)};
  std::string_view variable_;
};

// So that 0 < f(x) < 1 is a range.
void NameCalls(Expression& expression) {
  if (expression.kind == Kind::kCall && expression.text == "unknown") {
    expression = {.kind = Kind::kSymbol, .text = expression.operands[0].text};
  }
  for (Expression& operand : expression.operands) NameCalls(operand);
}

}  // namespace

bool SameRegion(Expression a, const Expression& b, Evaluator& evaluator) {
  NameCalls(a);
  return Regions(evaluator).Same(a, b);
}

}  // namespace reins::math
