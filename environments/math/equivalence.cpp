#include "environments/math/equivalence.h"

#include <algorithm>

#include "environments/math/equations.h"
#include "environments/math/regions.h"
#include "environments/math/scan.h"

namespace reins::math {
namespace {

using Kind = Expression::Kind;
using Members = std::vector<const Expression*>;

// A number written out, as -12.5% is.
struct Literal {
  const Expression* numeral = nullptr;  // Null if it is anything else.
  bool percent = false;

  explicit Literal(const Expression& expression) {
    const Expression* inside = &expression;
    for (; inside->kind == Kind::kNegation || inside->kind == Kind::kPercent; inside = inside->operands.data()) {
      percent |= inside->kind == Kind::kPercent;
    }
    if (inside->kind == Kind::kNumeral) numeral = inside;
  }

  bool IsDecimal() const { return numeral != nullptr && numeral->text.find('.') != std::string::npos; }
};

// A word outside \text is read as a product of letters. False if it is no such product.
bool Spell(const Expression& expression, std::string& word) {
  if (expression.kind == Kind::kSymbol) word += expression.text;
  if (expression.kind != Kind::kProduct) return expression.kind == Kind::kSymbol;
  return Spell(expression.operands[0], word) && Spell(expression.operands[1], word);
}

bool SameWord(const Expression& a, const Expression& b) {
  std::string first;
  std::string second;
  return Spell(a, first) && Spell(b, second) && first == second;
}

// Most answers and most members of long lists are whole numbers, and need no arithmetic.
bool SameDigits(const Expression& a, const Expression& b) { return DropFront(a.text, "0") == DropFront(b.text, "0"); }

int64_t Size(const Expression& expression) {
  int64_t size = 1;
  for (const Expression& operand : expression.operands) size += Size(operand);
  return size;
}

Members Operands(const Expression& expression) {
  Members members;
  for (const Expression& operand : expression.operands) members.push_back(&operand);
  return members;
}

// Whether each of the first has a partner of its own among the second, with none left over.
template <typename Item, typename Match>
bool PairUp(const std::vector<Item>& first, std::vector<Item> second, Match match) {
  if (first.size() != second.size()) return false;
  return std::ranges::all_of(first, [&](const Item& item) {
    const auto partner = std::ranges::find_if(second, [&](const Item& other) { return match(item, other); });
    if (partner == second.end()) return false;
    second.erase(partner);
    return true;
  });
}

class Comparison {
 public:
  bool Run(const Expression& truth, const Expression& answer) { return Same(truth, answer) && evaluator_.Spend(0); }

 private:
  bool Same(const Expression& truth, const Expression& answer) {
    if (!evaluator_.Spend(0) || !evaluator_.Spend(1 + ((Size(truth) + Size(answer)) / 8))) return false;
    if (truth.IsWholeNumeral() && answer.IsWholeNumeral()) return SameDigits(truth, answer);
    if (truth == answer) return true;
    if (answer.IsEquation() && !truth.IsEquation()) return Same(truth, answer.Result());
    if (truth.IsAssignment() && !answer.IsEquation()) return Same(truth.Result(), answer);
    if (truth.kind == Kind::kRelation && answer.kind == Kind::kRelation) {
      return PairUp(Links(truth), Links(answer), [&](const Link& a, const Link& b) { return SameLink(a, b); });
    }
    // Not the other way round, or a reply could score by repeating the inequality that it was asked to solve.
    if (truth.kind == Kind::kRelation && answer.IsCollection() && SameRegion(truth, answer, evaluator_)) return true;
    if (truth.IsCollection() || answer.IsCollection()) return SameCollection(truth, answer);
    if (!truth.IsArithmetic() || !answer.IsArithmetic() || truth.shape != answer.shape) return false;
    if (truth.kind == Kind::kMatrix && answer.kind == Kind::kMatrix) return SameInOrder(truth, answer);
    if (SameWord(truth, answer)) return true;
    if (IsConstant(truth) && IsConstant(answer)) return SameConstant(truth, answer);
    for (size_t entry = 0; entry < std::max<size_t>(truth.shape.rows * truth.shape.columns, 1); ++entry) {
      const bool same = Evaluator::HoldsEverywhere([&](int sample) {
        const Point point{.sample = sample, .entry = entry};
        return evaluator_.Evaluate(truth, point).Compare(evaluator_.Evaluate(answer, point));
      });
      if (!same) return false;
    }
    return true;
  }

  bool SameConstant(const Expression& truth, const Expression& answer) {
    const Number a = evaluator_.Evaluate(truth);
    const Number b = evaluator_.Evaluate(answer);
    if (a.Equals(b)) return true;
    const Literal first(truth);
    const Literal second(answer);
    if (first.numeral != nullptr && second.numeral != nullptr && first.percent != second.percent) {
      if (first.percent ? (a * Number(100)).Equals(b) : a.Equals(b * Number(100))) return true;
    }
    if (!first.IsDecimal() && !second.IsDecimal()) return false;
    // A whole number needs no rounding to be written down.
    if ((!first.IsDecimal() && a.ToInteger()) || (!second.IsDecimal() && b.ToInteger())) return false;
    const auto millionths = [](const Number& x) {
      return ((x.Abs() * Number(2'000'000) + Number(1)) / Number(2)).Floor();
    };
    const Number rounded = millionths(a);
    const Number::Order sign = a.Compare(Number(0));
    // Rounding would make all tiny numbers equal.
    return rounded.Equals(millionths(b)) && !rounded.Equals(Number(0)) && sign == b.Compare(Number(0));
  }

  bool SameLink(const Link& truth, const Link& answer) {
    if (truth.sign != answer.sign || !evaluator_.Spend(1)) return false;
    if (Same(*truth.left, *answer.left) && Same(*truth.right, *answer.right)) return true;
    const bool symmetric = truth.sign == Expression::kEqual || truth.sign == Expression::kUnequal;
    if (symmetric && Same(*truth.left, *answer.right) && Same(*truth.right, *answer.left)) return true;
    return SameSolutions(truth, answer, evaluator_);
  }

  bool SameCollection(const Expression& truth, const Expression& answer) {
    const auto same = [&](const Expression* a, const Expression* b) { return Same(*a, *b); };
    if (truth.kind == Kind::kTuple && answer.kind == Kind::kTuple) {
      return Brackets(truth) == Brackets(answer) && SameInOrder(truth, answer);
    }
    if (truth.kind == Kind::kTuple && answer.kind == Kind::kSet && Brackets(truth) == "()" &&
        SameInOrder(truth, answer)) {
      return true;
    }
    if (truth.kind == Kind::kSet && answer.kind == Kind::kTuple) {
      return Brackets(answer) == "()" && PairUp(DistinctMembers(truth), Operands(answer), same);
    }
    if (truth.kind == Kind::kSet || answer.kind == Kind::kSet) {
      if (PairUp(DistinctMembers(truth), DistinctMembers(answer), same)) return true;
    } else if (truth.kind == answer.kind) {
      const bool ordered = truth.kind == Kind::kDifference;
      if (ordered ? SameInOrder(truth, answer) : PairUp(Operands(truth), Operands(answer), same)) return true;
    }
    const auto is_compound = [](const Expression& e) { return e.IsCollection() && e.kind > Kind::kSet; };
    return (is_compound(truth) || is_compound(answer)) && answer.IsCollection() &&
           SameRegion(truth, answer, evaluator_);
  }

  bool SameInOrder(const Expression& truth, const Expression& answer) {
    return std::ranges::equal(truth.operands, answer.operands,
                              [&](const Expression& a, const Expression& b) { return Same(a, b); });
  }

  // Square brackets matter only at the finite end of what could be an interval.
  std::string Brackets(const Expression& tuple) {
    if (!tuple.IsPair()) return "()";
    const Expression& low = tuple.operands[0];
    const Expression& high = tuple.operands[1];
    if (tuple.text == "[]" && IsConstant(low) && IsConstant(high) &&
        evaluator_.Evaluate(low).Compare(evaluator_.Evaluate(high)) == Number::Order::kGreater) {
      return "()";
    }
    return {low.InfinitySign() != 0 ? '(' : tuple.text[0], high.InfinitySign() != 0 ? ')' : tuple.text[1]};
  }

  // What is not a set is the only member of one.
  Members DistinctMembers(const Expression& set) {
    if (set.kind != Kind::kSet) return {&set};
    Members members;
    for (const Expression& member : set.operands) {
      const auto repeats = [&](const Expression* earlier) { return Repeats(*earlier, member); };
      if (std::ranges::none_of(members, repeats)) members.push_back(&member);
    }
    return members;
  }

  // Stricter than Same, or \boxed{0.5, 50\%, 50} would be one answer that matches two truths.
  bool Repeats(const Expression& a, const Expression& b) {
    if (!evaluator_.Spend(1)) return true;
    if (a == b) return true;
    if (a.IsWholeNumeral() && b.IsWholeNumeral()) return SameDigits(a, b);
    return IsConstant(a) && IsConstant(b) && evaluator_.Evaluate(a).Equals(evaluator_.Evaluate(b));
  }

  Evaluator evaluator_;
};

}  // namespace

bool IsEquivalent(const Expression& truth, const Expression& answer) { return Comparison().Run(truth, answer); }

}  // namespace reins::math
