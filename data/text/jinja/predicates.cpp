#include <map>

#include "data/text/jinja/builtins.h"
#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/jinja/operators.h"
#include "data/text/jinja/printing.h"
#include "data/text/jinja/strings.h"

namespace reins::jinja {
namespace {

using Type = Value::Type;

template <Type kType>
bool Is(const Value& value) {
  return value.type() == kType;
}

bool Leaves(const Value& value, const Value& divisor, int64_t remainder) {
  return Equal(Calculate("%", value, divisor), Value::Int(remainder));
}

// Jinja's undefined value has a length and items, both of which count here.
bool IsSequence(const Value& value) {
  return value.is_string() || value.is_array() || Is<Type::kDict>(value) || !value.defined();
}

bool IsInCase(const Value& value, bool upper) {
  const std::string text = ToText(value);
  return (text == Upper(text)) == upper && (text == Lower(text)) != upper;
}

}  // namespace

bool ApplyTest(const std::string& name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, bool (*)(const Value&)> kProperties = {
      {"boolean", Is<Type::kBool>},
      {"callable", [](const Value& v) { return Is<Type::kFunction>(v) || !v.defined(); }},
      {"defined", [](const Value& v) { return v.defined(); }},
      {"even", [](const Value& v) { return Leaves(v, Value::Int(2), 0); }},
      {"false", [](const Value& v) { return Is<Type::kBool>(v) && !v.Truthy(); }},
      {"float", Is<Type::kFloat>},
      {"integer", Is<Type::kInt>},
      {"iterable", [](const Value& v) { return IsSequence(v) || Is<Type::kGenerator>(v); }},
      {"lower", [](const Value& v) { return IsInCase(v, false); }},
      {"mapping", Is<Type::kDict>},
      {"none", Is<Type::kNone>},
      {"number", [](const Value& v) { return v.is_number(); }},
      {"odd", [](const Value& v) { return Leaves(v, Value::Int(2), 1); }},
      {"sequence", IsSequence},
      {"string", [](const Value& v) { return v.is_string(); }},
      {"true", [](const Value& v) { return Is<Type::kBool>(v) && v.Truthy(); }},
      {"undefined", Is<Type::kUndefined>},
      {"upper", [](const Value& v) { return IsInCase(v, true); }},
  };
  static const std::map<std::string_view, std::string_view> kComparisons = {
      {"==", "=="},         {"eq", "=="},      {"equalto", "=="}, {"!=", "!="}, {"ne", "!="}, {"<", "<"},
      {"lt", "<"},          {"lessthan", "<"}, {"<=", "<="},      {"le", "<="}, {">", ">"},   {"gt", ">"},
      {"greaterthan", ">"}, {">=", ">="},      {"ge", ">="},      {"in", "in"}};

  const Meter::Step step;
  if (const auto property = kProperties.find(name); property != kProperties.end()) {
    arguments.Bind();
    return property->second(value);
  }
  const auto [other] = arguments.Bind("other");
  if (const auto op = kComparisons.find(name); op != kComparisons.end()) return Compare(op->second, value, other);
  if (name == "divisibleby") return Leaves(value, other, 0);
  if (name == "sameas" && (Is<Type::kNone>(other) || Is<Type::kBool>(other))) {
    return value.type() == other.type() && Equal(value, other);
  }
  throw TemplateError("the test '" + name + "' is not implemented");
}

}  // namespace reins::jinja
