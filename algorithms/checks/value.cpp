#include "algorithms/checks/value.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>

#include "base/error.h"

namespace reins::checks {
namespace {

uint64_t Weight(const Value& value) {
  const auto* text = value.If<std::string>();
  return 1 + (text == nullptr ? 0 : text->size() / sizeof(Value));
}

bool IsNumber(const Value& value) { return value.If<double>() != nullptr || WholeNumber(value); }

std::string ShowFloat(double number) {
  if (std::isnan(number)) return "nan";
  const bool plain = number == 0 || (std::abs(number) >= 1e-4 && std::abs(number) < 1e16);
  std::array<char, 32> buffer{};
  const auto format = plain ? std::chars_format::fixed : std::chars_format::scientific;
  std::string text(buffer.data(), std::to_chars(buffer.data(), buffer.data() + buffer.size(), number, format).ptr);
  return plain && text.find('.') == std::string::npos ? text + ".0" : text;
}

[[noreturn]] void FailOverflow() { throw Error("a number is too large"); }

int64_t WholePower(int64_t base, int64_t exponent) {
  if (base >= -1 && base <= 1 && exponent > 2) exponent = 2 - (exponent % 2);
  int64_t power = 1;
  for (; exponent > 0; --exponent) {
    if (__builtin_mul_overflow(power, base, &power)) FailOverflow();
  }
  return power;
}

int64_t CalculateWhole(std::string_view sign, int64_t left, int64_t right) {
  if (sign == "**") return WholePower(left, right);
  int64_t result = 0;
  if (sign == "//" || sign == "%") {
    if (right == -1) return sign == "%" ? 0 : CalculateWhole("-", 0, left);
    const bool rounded_up = left % right != 0 && (left < 0) != (right < 0);
    return sign == "%" ? (left % right) + (rounded_up ? right : 0) : (left / right) - (rounded_up ? 1 : 0);
  }
  if (sign == "+" && __builtin_add_overflow(left, right, &result)) FailOverflow();
  if (sign == "-" && __builtin_sub_overflow(left, right, &result)) FailOverflow();
  if (sign == "*" && __builtin_mul_overflow(left, right, &result)) FailOverflow();
  return result;
}

double CalculateFloat(std::string_view sign, double left, double right) {
  if (sign == "+") return left + right;
  if (sign == "-") return left - right;
  if (sign == "*") return left * right;
  if (sign == "/") return left / right;
  if (sign == "**") {
    const double power = std::pow(left, right);
    if (!std::isfinite(power) && std::isfinite(left) && std::isfinite(right)) {
      throw Error(absl::StrCat(ShowFloat(left), " ** ", ShowFloat(right), " is too large, or is not a real number"));
    }
    return power;
  }
  // The remainder takes the divisor's sign.
  double remainder = std::fmod(left, right);
  double quotient = std::round((left - remainder) / right);
  if (remainder != 0 && (remainder < 0) != (right < 0)) {
    remainder += right;
    quotient -= 1;
  }
  return sign == "%" ? remainder : quotient;
}

// Holds every int64 exactly.
long double Exact(const Value& number) {
  const std::optional<int64_t> whole = WholeNumber(number);
  return whole ? static_cast<long double>(*whole) : NumberOf(number);
}

bool Equal(const Value& left, const Value& right, Budget& budget) {
  budget.SpendOn(left);
  if (IsNumber(left) && IsNumber(right)) return Exact(left) == Exact(right);
  if (left.index() != right.index()) return false;
  if (const auto* list = left.If<List>()) {
    return std::ranges::equal(**list, **right.If<List>(),
                              [&](const Value& a, const Value& b) { return Equal(a, b, budget); });
  }
  if (const auto* series = left.If<const Series*>()) {
    budget.Spend((*series)->size());
    return **series == **right.If<const Series*>();
  }
  if (const auto* text = left.If<std::string>()) return *text == *right.If<std::string>();
  return true;  // There is one None, and one `data`.
}

bool Contains(const Value& container, const Value& item, Budget& budget) {
  if (const auto* list = container.If<List>()) {
    return std::ranges::any_of(**list, [&](const Value& other) { return Equal(item, other, budget); });
  }
  if (container.If<std::string>() != nullptr && item.If<std::string>() != nullptr) {
    budget.Spend(Weight(container) * Weight(item));
    return container.If<std::string>()->find(*item.If<std::string>()) != std::string::npos;
  }
  return Find(container, item).has_value();
}

// A position as Python reads it, counting from the end if it is negative.
int64_t Position(const Value& index, int64_t size) {
  const std::optional<int64_t> whole = WholeNumber(index);
  if (!whole) throw Error("a list's index must be a whole number, not " + Show(index));
  return *whole < 0 ? *whole + size : *whole;
}

}  // namespace

void Budget::Spend(uint64_t operations) {
  if (operations > most_operations_ - spent_) {
    throw Error(absl::StrCat("the check takes more than ", most_operations_, " operations"));
  }
  spent_ += operations;
}

void Budget::SpendOn(const Value& value) { Spend(Weight(value)); }

void Budget::Hold(uint64_t items) {
  *held_ += items;
  if (*held_ > most_operations_ / 4) {
    throw Error(absl::StrCat("the check's lists hold more than ", most_operations_ / 4, " items at once"));
  }
}

void Budget::Append(Values& items, Value item) {
  Hold(Weight(item));
  items.push_back(std::move(item));
}

List Budget::MakeList(Values items) {
  constexpr uint64_t kWeightOfList = 2;
  Hold(kWeightOfList);
  return {new Values(std::move(items)), [held = held_](const Values* list) {
            *held -= kWeightOfList;
            for (const Value& item : *list) *held -= Weight(item);
            delete list;
          }};
}

std::string Show(const Value& value) {
  if (const auto* flag = value.If<bool>()) return *flag ? "True" : "False";
  if (const auto* whole = value.If<int64_t>()) return absl::StrCat(*whole);
  if (const auto* number = value.If<double>()) return ShowFloat(*number);
  if (const auto* text = value.If<std::string>()) return absl::StrCat("'", *text, "'");
  if (value.If<List>() != nullptr) return absl::StrCat("a list of ", Length(value));
  if (value.If<const Series*>() != nullptr) return absl::StrCat("a series of ", Length(value));
  return value.If<const History*>() != nullptr ? "data" : "None";
}

bool IsTrue(const Value& value) {
  if (value.If<std::monostate>() != nullptr) return false;
  return IsNumber(value) ? NumberOf(value) != 0 : Length(value) > 0;
}

std::optional<int64_t> WholeNumber(const Value& value) {
  if (const auto* flag = value.If<bool>()) return *flag ? 1 : 0;
  if (const auto* whole = value.If<int64_t>()) return *whole;
  return std::nullopt;
}

double NumberOf(const Value& value) {
  if (const auto* number = value.If<double>()) return *number;
  if (const std::optional<int64_t> whole = WholeNumber(value)) return static_cast<double>(*whole);
  const bool series = value.If<const Series*>() != nullptr;
  throw Error(
      absl::StrCat("expected a number, not ", Show(value), series ? "; pick a step, or use mean, min or max" : ""));
}

int64_t Length(const Value& value) {
  if (const auto* text = value.If<std::string>()) {
    return std::ranges::count_if(*text, [](char byte) { return (byte & 0xC0) != 0x80; });
  }
  if (const auto* list = value.If<List>()) return std::ssize(**list);
  if (const auto* series = value.If<const Series*>()) return std::ssize(**series);
  if (const auto* history = value.If<const History*>()) return std::ssize(**history);
  throw Error(Show(value) + " has no length");
}

List Items(const Value& value, Budget& budget) {
  Values keys;
  if (const auto* series = value.If<const Series*>()) {
    for (const auto& [step, number] : **series) budget.Append(keys, absl::StrCat(step));
  } else if (const auto* history = value.If<const History*>()) {
    for (const auto& [name, values] : **history) budget.Append(keys, name);
  } else if (value.If<List>() == nullptr) {
    throw Error("cannot go through " + Show(value));
  }
  budget.Spend(Length(value));
  return value.If<List>() != nullptr ? *value.If<List>() : budget.MakeList(std::move(keys));
}

std::optional<Value> Find(const Value& dict, const Value& key) {
  const auto* text = key.If<std::string>();
  if (const auto* series = dict.If<const Series*>()) {
    int64_t step = 0;
    if (text == nullptr || !absl::SimpleAtoi(*text, &step) || absl::StrCat(step) != *text) return std::nullopt;
    const auto found = (*series)->find(step);
    return found == (*series)->end() ? std::nullopt : std::optional<Value>(found->second);
  }
  const auto* history = dict.If<const History*>();
  if (history == nullptr) throw Error(absl::StrCat("cannot look up ", Show(key), " in ", Show(dict)));
  const auto found = text == nullptr ? (*history)->end() : (*history)->find(*text);
  return found == (*history)->end() ? std::nullopt : std::optional<Value>(&found->second);
}

Value Index(const Value& container, const Value& key) {
  if (const auto* list = container.If<List>()) {
    const int64_t position = Position(key, Length(container));
    if (position < 0 || position >= Length(container))
      throw Error(absl::StrCat(Show(container), " has no item ", Show(key)));
    return (**list)[position];
  }
  if (std::optional<Value> found = Find(container, key)) return *std::move(found);
  const auto* series = container.If<const Series*>();
  if (series == nullptr) throw Error("there is no metric " + Show(key));
  if (key.If<std::string>() == nullptr) throw Error(absl::StrCat("a step is a string: write [\"", Show(key), "\"]"));
  throw Error(absl::StrCat("there is no step ", Show(key),
                           (*series)->empty() ? "" : absl::StrCat("; the last is ", (*series)->rbegin()->first)));
}

Value Slice(const Value& list, const Value& start, const Value& end, Budget& budget) {
  if (list.If<List>() == nullptr) throw Error("only a list can be sliced, not " + Show(list));
  const List items = Items(list, budget);
  const int64_t size = std::ssize(*items);
  const auto bound = [&](const Value& index, int64_t absent) {
    return index.If<std::monostate>() != nullptr ? absent : std::clamp<int64_t>(Position(index, size), 0, size);
  };
  const int64_t first = bound(start, 0);
  const int64_t last = bound(end, size);
  Values slice;
  for (int64_t i = first; i < last; ++i) budget.Append(slice, (*items)[i]);
  return budget.MakeList(std::move(slice));
}

Value Calculate(std::string_view sign, const Value& left, const Value& right) {
  const double a = NumberOf(left);
  const double b = NumberOf(right);
  if (b == 0 && (sign == "/" || sign == "//" || sign == "%")) throw Error("division by zero");
  const std::optional<int64_t> whole_a = WholeNumber(left);
  const std::optional<int64_t> whole_b = WholeNumber(right);
  if (whole_a && whole_b && sign != "/" && (sign != "**" || b >= 0)) return CalculateWhole(sign, *whole_a, *whole_b);
  return CalculateFloat(sign, a, b);
}

bool Compare(std::string_view sign, const Value& left, const Value& right, Budget& budget) {
  if (sign == "in" || sign == "not in") return Contains(right, left, budget) == (sign == "in");
  if (sign == "==" || sign == "!=") return Equal(left, right, budget) == (sign == "==");
  budget.SpendOn(left);
  const bool texts = left.If<std::string>() != nullptr && right.If<std::string>() != nullptr;
  const std::partial_ordering order =
      texts ? *left.If<std::string>() <=> *right.If<std::string>() : Exact(left) <=> Exact(right);
  if (std::is_eq(order)) return sign.ends_with('=');
  return sign.starts_with('<') ? std::is_lt(order) : std::is_gt(order);
}

}  // namespace reins::checks
