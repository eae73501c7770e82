#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace reins::math {

// An answer as it was written: nothing is worked out.
struct Expression {
  enum class Kind : uint8_t {
    kNumeral,  // `text` is digits, with at most one point.
    kSymbol,   // `text` is its name, in lower case. Words are symbols too, and so are pi, e and i.
    kInfinity,
    kNegation,
    kPercent,
    kSum,
    kProduct,
    kQuotient,
    kPower,
    kCall,      // `text` names the function.
    kUnworked,  // A series, integral, limit or determinant. It is not computed, so it equals only itself.
    kTranspose,
    kMatrix,  // Its entries, row by row.

    // The rest have no value as a number.
    kTuple,  // Or an interval. `text` is its two brackets.
    kSet,    // Or a list without brackets.
    kUnion,
    kIntersection,
    kDifference,
    kRelation,  // `text` has a Sign for each gap between operands, as in 1 < x <= 2.
  };

  enum Sign : char {
    kEqual = '=',
    kUnequal = '!',
    kLess = '<',
    kAtMost = '[',
    kGreater = '>',
    kAtLeast = ']',
  };

  struct Shape {
    size_t rows = 0;
    size_t columns = 0;
    bool operator==(const Shape&) const = default;
  };

  Kind kind = Kind::kNumeral;
  std::string text;
  std::vector<Expression> operands;
  Shape shape;     // Of a matrix, or of a sum or multiple of matrices.
  int height = 0;  // Of the tree. The parser limits it, so recursion is safe.

  bool operator==(const Expression&) const = default;

  bool IsArithmetic() const { return kind <= Kind::kMatrix; }
  bool IsScalar() const { return IsArithmetic() && shape.rows == 0; }
  bool IsCollection() const { return !IsArithmetic() && kind != Kind::kRelation; }
  bool IsWholeNumeral() const { return kind == Kind::kNumeral && text.find('.') == std::string::npos; }
  bool IsPair() const;        // Two scalars in brackets, which may be an interval.
  bool IsEquation() const;    // With one equals sign or several.
  bool IsAssignment() const;  // An equation whose left side has only names, as x, f(x) and (x, y) do.
  bool HasOnlyNames() const;

  // The right side of an equation, and anything else as it is.
  const Expression& Result() const { return IsEquation() ? operands.back() : *this; }
  int InfinitySign() const;  // 0 unless it is an infinity.
};

using Names = std::set<std::string_view>;

// The symbols that are not constants. The names point into the expression.
Names Variables(const Expression& expression);

// Whether it is a scalar with no variables.
bool IsConstant(const Expression& expression);

}  // namespace reins::math
