#include <absl/strings/numbers.h>
#include <absl/strings/str_format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "data/text/jinja/builtins.h"
#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/jinja/operators.h"
#include "data/text/jinja/printing.h"
#include "data/text/jinja/strings.h"

namespace reins::jinja {
namespace {

using Type = Value::Type;

Value Generator(List items) { return Value::Sequence(std::move(items), Type::kGenerator); }
Value AsString(const Value& value) { return value.is_string() ? value : Value::String(ToText(value)); }

// Follows a path such as "function.name" or "calls.0". No path leads to the item itself.
Value Follow(Value item, const Value& path) {
  Meter::Spend(kWorkOfItem);
  if (!path.given()) return item;
  if (!path.is_string()) return GetItem(item, path);
  for (const Value& step : Split(path.text(), Value::String("."), -1)) {
    int64_t index = 0;
    item = GetItem(item, absl::SimpleAtoi(step.text(), &index) ? Value::Int(index) : step);
  }
  return item;
}

List FollowEach(const Value& items, const Value& path) {
  List found = items.Iterate();
  for (Value& item : found) item = Follow(item, path);
  return found;
}

// Pairs of a key to compare by, and its item.
Dict WithKeys(const Value& items, const Value& path, const Value& case_sensitive) {
  Dict keyed;
  for (const Value& item : items.Iterate()) {
    const Value key = Follow(item, path);
    keyed.emplace_back(key.is_string() && !case_sensitive.Truthy() ? Value::String(Lower(key.text())) : key, item);
  }
  return keyed;
}

List Sorted(Dict keyed, bool reverse) {
  std::ranges::stable_sort(
      keyed, [&](const auto& a, const auto& b) { return reverse ? Less(b.first, a.first) : Less(a.first, b.first); });
  List items;
  for (auto& pair : keyed) items.push_back(std::move(pair.second));
  return items;
}

// Removes and returns the first argument, which names an attribute, a filter or a test.
Value Shift(Arguments& arguments) {
  if (arguments.positional.empty()) throw TemplateError("a filter is missing its first argument");
  Value first = arguments.positional.front();
  arguments.positional.erase(arguments.positional.begin());
  return first;
}

template <bool kKeep, bool kByAttribute>
Value Select(const Value& value, const Arguments& arguments) {
  Arguments rest = arguments;
  const Value path = kByAttribute ? Shift(rest) : Value();
  const Value test = rest.positional.empty() ? Value() : Shift(rest);
  List kept;
  for (const Value& item : value.Truthy() ? value.Iterate() : List()) {
    const Value tested = Follow(item, path);
    if ((test.defined() ? ApplyTest(test.text(), tested, rest) : tested.Truthy()) == kKeep) kept.push_back(item);
  }
  return Generator(std::move(kept));
}

Value Map(const Value& value, const Arguments& arguments) {
  List items = value.Truthy() ? value.Iterate() : List();
  if (arguments.positional.empty()) {
    const auto [path, otherwise] = arguments.Bind("attribute", "default");
    for (Value& item : items) {
      item = Follow(item, path);
      if (!item.defined() && otherwise.given()) item = otherwise;
    }
    return Generator(std::move(items));
  }
  Meter::Memory memory;  // The filter may be another map.
  memory.Grow((items.size() + arguments.positional.size() + (2 * arguments.named.size())) * sizeof(Value));
  Arguments rest = arguments;
  const Value filter = Shift(rest);
  size_t bytes = 0;
  for (Value& item : items) {
    item = ApplyFilter(filter.text(), item, rest);
    CheckSize(bytes += item.DeepSize());
  }
  return Generator(std::move(items));
}

Value Sort(const Value& value, const Arguments& arguments) {
  const auto [reverse, case_sensitive, path] = arguments.Bind("reverse", "case_sensitive", "attribute");
  return Value::Sequence(Sorted(WithKeys(value, path, case_sensitive), reverse.Truthy()));
}

Value Items(const Value& value) {
  if (value.defined() && value.type() != Type::kDict) value.ThrowNot("a dict");
  return Generator(value.defined() ? CallMethod(value, "items", {}).items() : List());
}

Value DictSort(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, by, reverse] = arguments.Bind("case_sensitive", "by", "reverse");
  const Value position = Value::Int(by.defined() && by.text() == "value" ? 1 : 0);
  return Value::Sequence(Sorted(WithKeys(Items(value), position, case_sensitive), reverse.Truthy()));
}

template <bool kLargest>
Value Extreme(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  const List items = Sorted(WithKeys(value, path, case_sensitive), kLargest);
  return items.empty() ? Value::Undefined("the sequence is empty") : items.front();
}

Value Unique(const Value& value, const Arguments& arguments) {
  const auto [case_sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  std::set<std::string> seen;
  Meter::Memory memory;
  List items;
  for (const auto& [key, item] : WithKeys(value, path, case_sensitive)) {
    const auto [text, is_new] = seen.insert(Repr(key));
    if (!is_new) continue;
    memory.Grow(kWorkOfStep + text->size());
    items.push_back(item);
  }
  return Generator(std::move(items));
}

Value Sum(const Value& value, const Arguments& arguments) {
  const auto [path, start] = arguments.Bind("attribute", "start");
  Value sum = start.defined() ? start : Value::Int(0);
  if (!sum.is_number()) sum.ThrowNot("a number");
  for (const Value& item : FollowEach(value, path)) sum = Calculate("+", sum, item);
  return sum;
}

Value JoinItems(const Value& value, const Arguments& arguments) {
  const auto [separator, path] = arguments.Bind("d", "attribute");
  return Value::String(Join(FollowEach(value, path), ToText(separator)));
}

Value Default(const Value& value, const Arguments& arguments) {
  const auto [otherwise, if_false] = arguments.Bind("default_value", "boolean");
  if (if_false.Truthy() ? value.Truthy() : value.defined()) return value;
  return arguments.positional.empty() && !otherwise.defined() ? Value::String("") : otherwise;
}

std::string Indentation(const Value& width) { return width.is_string() ? ToText(width) : Repeat(" ", width.integer()); }

Value Indent(const Value& value, const Arguments& arguments) {
  const auto [width, first, blank] = arguments.Bind("width", "first", "blank");
  const std::string indentation = Indentation(width.defined() ? width : Value::Int(4));
  const List lines = SplitLines(value.text() + "\n", false);
  std::string out;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) out += '\n';
    if (is_first ? first.Truthy() : line.Truthy() || blank.Truthy()) Append(out, indentation);
    Append(out, line.text());
  }
  return Value::String(std::move(out));
}

// Transformers' version, which takes json.dumps' arguments and does not escape HTML.
Value Dumps(const Value& value, const Arguments& arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.Bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style{.ensure_ascii = ensure_ascii.Truthy(), .sort_keys = sort_keys.Truthy()};
  if (indent.given()) {
    style.indent = Indentation(indent);
    style.item_separator.pop_back();  // A new line takes the place of the space.
  }
  if (separators.given()) {
    style.item_separator = GetItem(separators, Value::Int(0)).text();
    style.key_separator = GetItem(separators, Value::Int(1)).text();
    Meter::Spend(style.item_separator.size() + style.key_separator.size());
  }
  return Value::String(ToJson(value, style));
}

Value ToFloat(const Value& value, const Arguments& arguments) {
  const auto [otherwise] = arguments.Bind("default");
  if (value.is_number() || !value.defined()) return Value::Float(value.number());
  SpendOnPass(value);
  if (double number = 0; value.is_string() && absl::SimpleAtod(value.text(), &number)) return Value::Float(number);
  return otherwise.defined() ? otherwise : Value::Float(0);
}

Value ToInteger(const Value& value, const Arguments& arguments) {
  const auto [otherwise] = arguments.Bind("default");
  if (value.is_integer()) return Value::Int(value.integer());
  SpendOnPass(value);
  if (int64_t integer = 0; value.is_string() && absl::SimpleAtoi(value.text(), &integer)) return Value::Int(integer);
  const double number = ToFloat(value, {.positional = {Value::Float(NAN)}}).number();
  if (std::isnan(number)) return otherwise.defined() ? otherwise : Value::Int(0);
  if (std::abs(number) >= 0x1p63) throw TemplateError("an integer does not fit in 64 bits");
  return Value::Int(static_cast<int64_t>(number));
}

Value Round(const Value& value, const Arguments& arguments) {
  const auto [precision, method] = arguments.Bind("precision", "method");
  const int64_t digits = precision.defined() ? precision.integer() : 0;
  if (digits < 0 || digits > 100) throw TemplateError("round takes a precision from 0 to 100");
  const std::string how = method.defined() ? method.text() : "common";
  if (how == "common") {
    Meter::Spend(16 * kWorkOfStep);
    // Printing rounds the exact binary value, as Python does.
    return value.is_integer() ? value : ToFloat(Value::String(absl::StrFormat("%.*f", digits, value.number())), {});
  }
  if (how != "ceil" && how != "floor") throw TemplateError("round takes the method common, ceil or floor");
  const double scale = std::pow(10, digits);
  return Value::Float((how == "ceil" ? std::ceil(value.number() * scale) : std::floor(value.number() * scale)) / scale);
}

Value Format(const Value& value, const Arguments& arguments) {
  return Value::String(PercentFormat(ToText(value), arguments.positional));
}

Value ReplaceText(const Value& value, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.Bind("old", "new", "count");
  return CallMethod(AsString(value), "replace", {.positional = {AsString(from), AsString(to), limit}});
}

Value Absolute(const Value& value) { return Calculate(value.number() < 0 ? "-" : "+", Value::Int(0), value); }
Value Escape(const Value& value) { return Value::String(EscapeHtml(value), Type::kMarkup); }
Value Length(const Value& value) { return Value::Int(value.Length()); }
Value ToList(const Value& value) { return Value::Sequence(value.Iterate()); }
Value Safe(const Value& value) { return Value::String(ToText(value), Type::kMarkup); }

template <int64_t kIndex>
Value ItemAt(const Value& value) {
  return GetItem(value.is_string() || value.is_array() ? value : ToList(value), Value::Int(kIndex));
}

Value Reverse(const Value& value) {
  const Value reversed = Slice(value.is_string() ? value : ToList(value), {}, {}, Value::Int(-1));
  return value.is_string() || value.type() == Type::kGenerator ? reversed : Generator(reversed.items());
}

Value Title(const Value& value) {
  return Value::String(CapitalizeAfter(ToText(value), [](char32_t code) {
    return IsSpace(code) || std::u32string_view(U"-({[<").find(code) != std::u32string_view::npos;
  }));
}

template <Value (*kFilter)(const Value&)>
Value Plain(const Value& value, const Arguments& arguments) {
  arguments.Bind();
  return kFilter(value);
}

}  // namespace

Value ApplyFilter(const std::string& name, const Value& value, const Arguments& arguments) {
  static const std::map<std::string_view, Value (*)(const Value&, const Arguments&)> kFilters = {
      {"abs", Plain<Absolute>},
      {"count", Plain<Length>},
      {"d", Default},
      {"default", Default},
      {"dictsort", DictSort},
      {"e", Plain<Escape>},
      {"escape", Plain<Escape>},
      {"first", Plain<ItemAt<0>>},
      {"float", ToFloat},
      {"format", Format},
      {"indent", Indent},
      {"int", ToInteger},
      {"items", Plain<Items>},
      {"join", JoinItems},
      {"last", Plain<ItemAt<-1>>},
      {"length", Plain<Length>},
      {"list", Plain<ToList>},
      {"map", Map},
      {"max", Extreme<true>},
      {"min", Extreme<false>},
      {"reject", Select<false, false>},
      {"rejectattr", Select<false, true>},
      {"replace", ReplaceText},
      {"reverse", Plain<Reverse>},
      {"round", Round},
      {"safe", Plain<Safe>},
      {"select", Select<true, false>},
      {"selectattr", Select<true, true>},
      {"sort", Sort},
      {"string", Plain<AsString>},
      {"sum", Sum},
      {"title", Plain<Title>},
      {"tojson", Dumps},
      {"unique", Unique},
  };
  const Meter::Step step;
  if (name == "trim") return CallMethod(AsString(value), "strip", arguments);
  if (name == "lower" || name == "upper" || name == "capitalize") return CallMethod(AsString(value), name, arguments);
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) throw TemplateError("the filter '" + name + "' is not implemented");
  return filter->second(value, arguments);
}

}  // namespace reins::jinja
