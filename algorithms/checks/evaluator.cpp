#include "algorithms/checks/evaluator.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "algorithms/checks/functions.h"
#include "algorithms/checks/parser.h"
#include "base/error.h"

namespace reins::checks {
namespace {

class Evaluator {
 public:
  Evaluator(const History& data, Budget budget) : variables_{{"data", &data}}, budget_(std::move(budget)) {}

  const std::optional<Value>& first_compared() const { return first_compared_; }

  Value Evaluate(const Expression& node) {
    Value value = Dispatch(node);
    budget_.SpendOn(value);
    return value;
  }

 private:
  Value Dispatch(const Expression& node) {
    const std::vector<Expression>& operands = node.operands;
    switch (node.kind) {
      case Expression::kConstant:
        return node.constant;
      case Expression::kName:
        return Variable(node.words[0]);
      case Expression::kComprehension:
        return Comprehend(node);
      case Expression::kComparison:
        return CompareChain(node);
      case Expression::kNot:
        return !IsTrue(Evaluate(operands[0]));
      case Expression::kAnd:
      case Expression::kOr: {
        Value left = Evaluate(operands[0]);
        return IsTrue(left) == (node.kind == Expression::kOr) ? left : Evaluate(operands[1]);
      }
      case Expression::kConditional:
        return Evaluate(operands[IsTrue(Evaluate(operands[1])) ? 0 : 2]);
      default:
        break;
    }
    Values values;
    values.reserve(operands.size());
    for (const Expression& operand : operands) values.push_back(Evaluate(operand));
    return Apply(node, std::move(values));
  }

  // The kinds that need every operand.
  Value Apply(const Expression& node, Values values) {
    switch (node.kind) {
      case Expression::kIndex:
        return Index(values[0], values[1]);
      case Expression::kSlice:
        return Slice(values[0], values[1], values[2], budget_);
      case Expression::kArithmetic:
        return Calculate(node.words[0], values[0], values[1]);
      case Expression::kMethod:
        return CallMethod(node.words[0], values[0], {values.begin() + 1, values.end()}, budget_);
      case Expression::kCall: {
        CallArguments arguments;
        for (size_t i = 0; i < values.size(); ++i) arguments.emplace_back(node.words[i + 1], std::move(values[i]));
        return CallFunction(node.words[0], arguments, budget_);
      }
      default: {
        Values list;
        for (Value& value : values) budget_.Append(list, std::move(value));
        return budget_.MakeList(std::move(list));
      }
    }
  }

  Value Variable(const std::string& name) {
    budget_.Spend(variables_.size() / 8);
    for (auto variable = variables_.rbegin(); variable != variables_.rend(); ++variable) {
      if (variable->first == name) return variable->second;
    }
    throw Error(absl::StrCat("the name ", name, R"( is not defined; a metric is written data["train/loss"])"));
  }

  bool CompareChain(const Expression& node) {
    Value left = Evaluate(node.operands[0]);
    const bool outside_loops = variables_.size() == 1;
    if (!first_compared_ && outside_loops && !node.words[0].ends_with("in")) first_compared_ = left;
    for (size_t i = 0; i < node.words.size(); ++i) {
      Value right = Evaluate(node.operands[i + 1]);
      if (!Compare(node.words[i], left, right, budget_)) return false;
      left = std::move(right);
    }
    return true;
  }

  void Bind(const std::vector<std::string>& names, const Value& item) {
    if (names.size() > 1 && (item.If<List>() == nullptr || Length(item) != std::ssize(names))) {
      throw Error(absl::StrCat("cannot unpack ", Show(item), " into ", names.size(), " names"));
    }
    for (int64_t i = 0; i < std::ssize(names); ++i) {
      budget_.SpendOn(variables_.emplace_back(names[i], names.size() > 1 ? Index(item, i) : item).second);
    }
  }

  Value Comprehend(const Expression& node) {
    const List items = Items(Evaluate(node.operands[1]), budget_);
    const size_t outer = variables_.size();
    const auto holds = [&](const Expression& condition) { return IsTrue(Evaluate(condition)); };
    Values results;
    for (const Value& item : *items) {
      Bind(node.words, item);
      if (std::all_of(node.operands.begin() + 2, node.operands.end(), holds))
        budget_.Append(results, Evaluate(node.operands[0]));
      variables_.resize(outer);
    }
    return budget_.MakeList(std::move(results));
  }

  std::vector<std::pair<std::string, Value>> variables_;
  std::optional<Value> first_compared_;
  Budget budget_;
};

}  // namespace

Verdict RunCheck(std::string_view check, const History& data, Budget budget) {
  try {
    Evaluator evaluator(data, std::move(budget));
    const Value result = evaluator.Evaluate(Parse(check));
    const bool passed = IsTrue(result);
    return {passed, Show(evaluator.first_compared().value_or(result)), passed ? "" : "the condition is false"};
  } catch (const Error& error) {
    return {.message = error.what()};
  }
}

}  // namespace reins::checks
