#include "environments/math/expression.h"

#include <algorithm>

namespace reins::math {
namespace {

void AddVariables(const Expression& expression, Names& names) {
  const std::string_view name = expression.text;
  if (expression.kind == Expression::Kind::kSymbol && name != "pi" && name != "e" && name != "i") names.insert(name);
  for (const Expression& operand : expression.operands) AddVariables(operand, names);
}

}  // namespace

bool Expression::IsPair() const {
  return kind == Kind::kTuple && operands.size() == 2 && operands[0].IsScalar() && operands[1].IsScalar();
}

bool Expression::IsEquation() const {
  return kind == Kind::kRelation && text.find_first_not_of(kEqual) == std::string::npos;
}

bool Expression::IsAssignment() const { return IsEquation() && operands[0].HasOnlyNames(); }

bool Expression::HasOnlyNames() const {
  if (kind == Kind::kSymbol) return text != "pi";
  return kind != Kind::kNegation && !operands.empty() && std::ranges::all_of(operands, &Expression::HasOnlyNames);
}

int Expression::InfinitySign() const {
  return kind == Kind::kNegation ? -operands[0].InfinitySign() : static_cast<int>(kind == Kind::kInfinity);
}

Names Variables(const Expression& expression) {
  Names names;
  AddVariables(expression, names);
  return names;
}

bool IsConstant(const Expression& expression) { return expression.IsScalar() && Variables(expression).empty(); }

}  // namespace reins::math
