#include "algorithms/checks/functions.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>

#include "base/error.h"

namespace reins::checks {
namespace {

using Numbers = std::vector<double>;

const Series& SeriesOf(const Value& value, Budget& budget) {
  const auto* series = value.If<const Series*>();
  if (series == nullptr) throw Error(R"(expected a series such as data["train/loss"], not )" + Show(value));
  budget.Spend((*series)->size());
  return **series;
}

// The values at steps in [start, end), ascending. One NaN makes them a lone NaN, so that no summary can hide it.
Numbers Sorted(const Series& series, double start = -HUGE_VAL, double end = HUGE_VAL) {
  Numbers values;
  for (const auto& [step, value] : series) {
    if (static_cast<double>(step) >= start && static_cast<double>(step) < end) values.push_back(value);
  }
  if (series.empty()) throw Error("the series is empty");
  if (values.empty()) throw Error(absl::StrCat("there is no step from ", start, " up to but not including ", end));
  if (std::ranges::any_of(values, [](double value) { return std::isnan(value); })) return {NAN};
  std::ranges::sort(values);
  return values;
}

// Of the arguments (value, range_start, range_end).
Numbers SortedInRange(const Values& arguments, Budget& budget) {
  const Series& series = SeriesOf(arguments[0], budget);
  const double past_last = series.empty() ? 0 : static_cast<double>(series.rbegin()->first) + 1;
  const double start = NumberOf(arguments[1]);
  const double end = NumberOf(arguments[2]);
  return Sorted(series, start < 0 ? past_last + start : start, end <= 0 ? past_last + end : end);
}

Value Min(const Values& arguments, Budget& budget) { return Sorted(SeriesOf(arguments[0], budget)).front(); }
Value Max(const Values& arguments, Budget& budget) { return Sorted(SeriesOf(arguments[0], budget)).back(); }

Value Mean(const Values& arguments, Budget& budget) {
  const double ignored = NumberOf(arguments[3]);
  if (std::isnan(ignored) || ignored < 0 || ignored > 1) throw Error("ignore_top_p must be from 0 to 1");
  Numbers values = SortedInRange(arguments, budget);
  values.resize(std::max<size_t>(1, static_cast<size_t>(static_cast<double>(values.size()) * (1 - ignored))));
  // The extra bits make the mean of equal values that very value.
  return static_cast<double>(std::accumulate(values.begin(), values.end(), 0.0L) / values.size());
}

Value Median(const Values& arguments, Budget& budget) {
  const Numbers values = SortedInRange(arguments, budget);
  return std::midpoint(values[(values.size() - 1) / 2], values[values.size() / 2]);
}

Value RatioAbove(const Values& arguments, Budget& budget) {
  const Series& series = SeriesOf(arguments[0], budget);
  const double threshold = NumberOf(arguments[1]);
  const auto above = std::ranges::count_if(series, [&](const auto& entry) { return entry.second >= threshold; });
  return series.empty() ? 0.0 : static_cast<double>(above) / static_cast<double>(series.size());
}

Value Abs(const Values& arguments, Budget&) {
  return Calculate("*", int64_t{std::signbit(NumberOf(arguments[0])) ? -1 : 1}, arguments[0]);
}

int64_t Truncate(double number) {
  if (std::isnan(number) || std::abs(number) >= 0x1p63) throw Error(Show(number) + " cannot be a whole number");
  return static_cast<int64_t>(number);
}

Value Int(const Values& arguments, Budget&) {
  if (const std::optional<int64_t> whole = WholeNumber(arguments[0])) return *whole;
  const auto* text = arguments[0].If<std::string>();
  int64_t whole = 0;
  return text != nullptr && absl::SimpleAtoi(*text, &whole) ? whole : Truncate(NumberOf(arguments[0]));
}

Value Float(const Values& arguments, Budget&) {
  const auto* text = arguments[0].If<std::string>();
  double number = 0;
  return text != nullptr && absl::SimpleAtod(*text, &number) ? number : NumberOf(arguments[0]);
}

Value Str(const Values& arguments, Budget&) {
  return arguments[0].If<std::string>() != nullptr ? arguments[0] : Show(arguments[0]);
}

Value Round(const Values& arguments, Budget& budget) {
  const bool to_whole = arguments[1].If<std::monostate>() != nullptr;
  const int64_t digits = to_whole ? 0 : WholeNumber(arguments[1]).value_or(-1);
  if (digits < 0 || digits > 30) throw Error("round takes from 0 to 30 digits, not " + Show(arguments[1]));
  if (const std::optional<int64_t> whole = WholeNumber(arguments[0])) return *whole;
  // Through decimal text, which rounds the exact value, as Python does.
  const Value rounded = Float({absl::StrFormat("%.*f", static_cast<int>(digits), NumberOf(arguments[0]))}, budget);
  return to_whole ? Truncate(NumberOf(rounded)) : rounded;
}

Value Len(const Values& arguments, Budget&) { return Length(arguments[0]); }
Value Bool(const Values& arguments, Budget&) { return IsTrue(arguments[0]); }
Value ToList(const Values& arguments, Budget& budget) { return Items(arguments[0], budget); }
Value All(const Values& arguments, Budget& budget) { return std::ranges::all_of(*Items(arguments[0], budget), IsTrue); }
Value Any(const Values& arguments, Budget& budget) { return std::ranges::any_of(*Items(arguments[0], budget), IsTrue); }

Value Sum(const Values& arguments, Budget& budget) {
  const List items = Items(arguments[0], budget);
  Value sum = int64_t{0};
  for (const Value& item : *items) sum = Calculate("+", sum, item);
  return sum;
}

Value SortedList(const Values& arguments, Budget& budget) {
  const List unsorted = Items(arguments[0], budget);
  Values items;
  for (const Value& item : *unsorted) {
    budget.Append(items, item);
    if (item.If<std::string>() == nullptr && std::isnan(NumberOf(item)))
      throw Error("cannot sort a list that holds nan");
  }
  std::ranges::stable_sort(items, [&](const Value& a, const Value& b) { return Compare("<", a, b, budget); });
  return budget.MakeList(std::move(items));
}

Value Range(const Values& arguments, Budget& budget) {
  const bool from_zero = arguments[1].If<std::monostate>() != nullptr;
  const std::optional<int64_t> start = from_zero ? 0 : WholeNumber(arguments[0]);
  const std::optional<int64_t> end = WholeNumber(arguments[from_zero ? 0 : 1]);
  if (!start || !end) throw Error("range takes whole numbers");
  if (*end > *start) budget.Spend(static_cast<uint64_t>(*end) - static_cast<uint64_t>(*start));
  Values items;
  for (int64_t item = *start; item < *end; ++item) budget.Append(items, item);
  return budget.MakeList(std::move(items));
}

struct Function {
  struct Parameter {
    std::string name;
    std::optional<Value> absent;
  };

  Value (*call)(const Values& arguments, Budget& budget) = nullptr;
  std::vector<Parameter> parameters{{"value"}};
};

const std::map<std::string, Function>& Functions() {
  static const Function::Parameter kStart{"range_start", int64_t{1}};
  static const Function::Parameter kEnd{"range_end", int64_t{0}};
  static const std::map<std::string, Function> kFunctions{
      {"abs", {Abs}},
      {"all", {All}},
      {"any", {Any}},
      {"bool", {Bool}},
      {"float", {Float}},
      {"int", {Int}},
      {"len", {Len}},
      {"list", {ToList}},
      {"max", {Max}},
      {"mean", {Mean, {{"value"}, kStart, kEnd, {"ignore_top_p", 0.0}}}},
      {"median", {Median, {{"value"}, kStart, kEnd}}},
      {"min", {Min}},
      {"range", {Range, {{"start"}, {"stop", Value()}}}},
      {"ratio_above", {RatioAbove, {{"value"}, {"threshold"}}}},
      {"round", {Round, {{"number"}, {"ndigits", Value()}}}},
      {"sorted", {SortedList}},
      {"str", {Str}},
      {"sum", {Sum}},
  };
  return kFunctions;
}

// A value for each parameter, in their order.
Values Bind(const std::string& name, const std::vector<Function::Parameter>& parameters,
            const CallArguments& arguments) {
  const auto refuse = [&] {
    const auto show = [](std::string* text, const Function::Parameter& parameter) {
      absl::StrAppend(text, parameter.name, parameter.absent ? "=" + Show(*parameter.absent) : "");
    };
    return Error(absl::StrCat("the arguments do not fit ", name, "(", absl::StrJoin(parameters, ", ", show), ")"));
  };
  std::map<std::string, Value> given;
  for (const auto& [keyword, value] : arguments) {
    if (given.size() == parameters.size()) throw refuse();
    if (!given.emplace(keyword.empty() ? parameters[given.size()].name : keyword, value).second) throw refuse();
  }
  Values bound;
  for (const auto& [parameter, absent] : parameters) {
    const auto entry = given.extract(parameter);
    const std::optional<Value> value = entry ? entry.mapped() : absent;
    if (!value) throw refuse();
    bound.push_back(*value);
  }
  if (!given.empty()) throw refuse();
  return bound;
}

}  // namespace

Value CallFunction(const std::string& name, const CallArguments& arguments, Budget& budget) {
  const auto function = Functions().find(name);
  if (function == Functions().end()) {
    const auto key = [](std::string* text, const auto& entry) { *text += entry.first; };
    throw Error(absl::StrCat("there is no function ", name, "; use ", absl::StrJoin(Functions(), ", ", key)));
  }
  budget.Spend(function->second.parameters.size() * 4);  // Binding them is slow.
  return function->second.call(Bind(name, function->second.parameters, arguments), budget);
}

Value CallMethod(const std::string& name, const Value& dict, const Values& arguments, Budget& budget) {
  if (dict.If<const Series*>() == nullptr && dict.If<const History*>() == nullptr)
    throw Error(Show(dict) + " has no methods");
  if (name == "get" && (arguments.size() == 1 || arguments.size() == 2)) {
    return Find(dict, arguments[0]).value_or(arguments.size() == 2 ? arguments[1] : Value());
  }
  if (!arguments.empty() || (name != "keys" && name != "values" && name != "items")) {
    throw Error("the methods are keys(), values(), items() and get(key, default=None)");
  }
  List keys = Items(dict, budget);
  if (name == "keys") return keys;
  Values items;
  for (const Value& key : *keys) {
    Value item = Index(dict, key);
    if (name == "items") {
      Values pair;
      budget.Append(pair, key);
      budget.Append(pair, std::move(item));
      item = budget.MakeList(std::move(pair));
    }
    budget.Append(items, std::move(item));
  }
  return budget.MakeList(std::move(items));
}

}  // namespace reins::checks
