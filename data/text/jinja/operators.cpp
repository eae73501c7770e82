#include "data/text/jinja/operators.h"

#include <algorithm>
#include <cmath>
#include <optional>

#include "data/text/jinja/builtins.h"
#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/jinja/printing.h"
#include "data/text/jinja/strings.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

using Type = Value::Type;

int64_t CalculateIntegers(std::string_view op, int64_t a, int64_t b) {
  int64_t result = 1;
  bool overflow = false;
  if (op == "+") {
    overflow = __builtin_add_overflow(a, b, &result);
  } else if (op == "-") {
    overflow = __builtin_sub_overflow(a, b, &result);
  } else if (op == "*") {
    overflow = __builtin_mul_overflow(a, b, &result);
  } else if (op == "**") {
    // Past 64 factors, only 0, 1 and -1 have not overflowed, and only the parity matters.
    for (b = std::min(b, 64 + (b % 2)); b > 0 && !overflow; --b) overflow = __builtin_mul_overflow(result, a, &result);
  } else if (b == -1) {
    return op == "%" ? 0 : CalculateIntegers("-", 0, a);
  } else {
    const int64_t rounded_up = a % b != 0 && (a < 0) != (b < 0) ? 1 : 0;
    result = op == "%" ? (a % b) + (rounded_up * b) : (a / b) - rounded_up;
  }
  if (overflow) throw TemplateError("an integer does not fit in 64 bits");
  return result;
}

double CalculateFloats(std::string_view op, double a, double b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (op == "/") return a / b;
  if (op == "**") return std::pow(a, b);
  double remainder = std::fmod(a, b);
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == "%" ? remainder : std::round((a - remainder) / b);
}

Value CalculateNumbers(std::string_view op, const Value& a, const Value& b) {
  if ((op == "/" || op == "//" || op == "%") && b.number() == 0) throw TemplateError("division by zero");
  if (a.is_integer() && b.is_integer() && op != "/" && (op != "**" || b.integer() >= 0)) {
    return Value::Int(CalculateIntegers(op, a.integer(), b.integer()));
  }
  return Value::Float(CalculateFloats(op, a.number(), b.number()));
}

Value RepeatValue(const Value& value, int64_t times) {
  if (value.is_string()) return Value::String(Repeat(value.text(), times), value.type());
  times = CheckRepeats(value.ShallowSize(), times);
  List items;
  items.reserve(times * value.items().size());
  for (int64_t i = 0; i < times; ++i) items.insert(items.end(), value.items().begin(), value.items().end());
  return Value::Sequence(std::move(items), value.type());
}

bool Contains(const Value& container, const Value& item) {
  if (container.is_string()) return FindText(container.text(), item.text()) != std::string_view::npos;
  if (container.type() == Type::kDict) return Find(container.members(), item) != nullptr;
  return container.defined() &&
         std::ranges::any_of(container.items(), [&](const Value& other) { return Equal(item, other); });
}

Value Missing(const Value& object, const Value& key) {
  if (!object.defined()) object.ThrowNot("an object");
  constexpr size_t kMaxQuoted = 200;
  return Value::Undefined(object.TypeName() + " has no " + (key.DeepSize() < kMaxQuoted ? Repr(key) : "such item"));
}

}  // namespace

Value Calculate(std::string_view op, const Value& a, const Value& b) {
  if (op == "~") return Value::String(ToText(a) + ToText(b));
  if (a.is_number() && b.is_number()) return CalculateNumbers(op, a, b);
  if (op == "+" && a.is_string() && b.is_string()) {
    if (a.type() == Type::kString && b.type() == Type::kString) return Value::String(a.text() + b.text());
    return Value::String(EscapeHtml(a) + EscapeHtml(b), Type::kMarkup);
  }
  if (op == "+" && a.is_array() && a.type() == b.type()) {
    List items = a.items();
    items.insert(items.end(), b.items().begin(), b.items().end());
    return Value::Sequence(std::move(items), a.type());
  }
  if (op == "*" && b.is_integer() && (a.is_string() || a.is_array())) return RepeatValue(a, b.integer());
  if (op == "*" && a.is_integer() && (b.is_string() || b.is_array())) return RepeatValue(b, a.integer());
  if (op == "%" && a.is_string()) {
    SpendOnPass(b);
    return Value::String(PercentFormat(a.text(), b.type() == Type::kTuple ? b.items() : List{b}));
  }
  if (!a.defined() || !b.defined()) (a.defined() ? b : a).ThrowNot("a value");
  throw TemplateError("cannot apply " + std::string(op) + " to " + a.TypeName() + " and " + b.TypeName());
}

bool Compare(std::string_view op, const Value& a, const Value& b) {
  if (op == "==" || op == "!=") return Equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return Contains(b, a) == (op == "in");
  return (op[0] == '<' ? Less(a, b) : Less(b, a)) || (op.ends_with('=') && Equal(a, b));
}

Value GetAttribute(const Value& object, const std::string& name) {
  if (Value builtin = FindAttribute(object, name); builtin.defined()) return builtin;
  const bool has_members = object.type() == Type::kDict || object.type() == Type::kNamespace;
  const Value* member = has_members ? Find(object.members(), name) : nullptr;
  return member != nullptr ? *member : Missing(object, Value::String(name));
}

Value GetItem(const Value& object, const Value& key) {
  if (object.type() == Type::kDict) {
    if (const Value* member = Find(object.members(), key)) return *member;
  } else if (key.is_integer() && (object.is_array() || object.is_string())) {
    const int64_t length = object.Length();
    const int64_t index = key.integer() + (key.integer() < 0 ? length : 0);
    if (index >= 0 && index < length) {
      return object.is_array() ? object.items()[index] : Slice(object, Value::Int(index), Value::Int(index + 1), {});
    }
  }
  return key.is_string() ? GetAttribute(object, key.text()) : Missing(object, key);
}

Value Slice(const Value& object, const Value& start, const Value& stop, const Value& step) {
  if (!object.is_string() && !object.is_array()) object.ThrowNot("a string or a list");
  const int64_t length = object.Length();
  const int64_t stride = step.given() ? std::clamp(step.integer(), -length - 1, length + 1) : 1;
  if (stride == 0) throw TemplateError("a slice's step cannot be zero");
  const int64_t lowest = stride < 0 ? -1 : 0;
  const int64_t highest = length + lowest;
  const auto bound = [&](const Value& given, int64_t otherwise) {
    if (!given.given()) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? length : 0), lowest, highest);
  };
  const int64_t first = bound(start, stride < 0 ? highest : lowest);
  const int64_t end = bound(stop, stride < 0 ? lowest : highest);
  const auto inside = [&](int64_t index) { return stride < 0 ? index > end : index < end; };

  if (object.is_array()) {
    List items;
    for (int64_t index = first; inside(index); index += stride) items.push_back(object.items()[index]);
    return Value::Sequence(std::move(items), object.type());
  }
  std::string text;
  std::string_view rest = object.text();
  int64_t index = stride < 0 ? length - 1 : 0;
  for (int64_t wanted = first; inside(wanted); index += stride < 0 ? -1 : 1) {
    Meter::Spend(kWorkOfCharacter);
    const char32_t code = stride < 0 ? PopBack(rest) : PopFront(rest);
    if (index != wanted) continue;
    AppendUtf8(code, text);
    wanted += stride;
  }
  return Value::String(std::move(text), object.type());
}

}  // namespace reins::jinja
