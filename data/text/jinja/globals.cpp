#include <ctime>

#include "data/text/jinja/builtins.h"
#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/jinja/operators.h"
#include "data/text/jinja/printing.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

Value Range(const Arguments& arguments) {
  constexpr size_t kMaxItems = 100'000;  // As in Jinja's sandbox.
  const auto [first, second, step] = arguments.Bind("start", "stop", "step");
  const int64_t stop = (second.defined() ? second : first).integer();
  const int64_t stride = step.defined() ? step.integer() : 1;
  if (stride == 0) throw TemplateError("a range's step cannot be zero");
  List items;
  for (int64_t item = second.defined() ? first.integer() : 0; stride < 0 ? item > stop : item < stop;) {
    if (items.size() == kMaxItems) throw TemplateError("a range has more than " + std::to_string(kMaxItems) + " items");
    items.push_back(Value::Int(item));
    if (__builtin_add_overflow(item, stride, &item)) break;
  }
  return Value::Sequence(std::move(items));
}

Value MakeDict(const Arguments& arguments) { return Value::Mapping(MembersFrom(arguments)); }

Value RaiseException(const Arguments& arguments) {
  constexpr int64_t kLongest = 2000;
  throw TemplateError(Slice(Value::String(ToText(arguments.Bind("message")[0])), {}, Value::Int(kLongest), {}).text());
}

Value FormatNow(const Arguments& arguments) {
  const auto [format] = arguments.Bind("format");
  Meter::Spend(64 * kWorkOfStep);
  SpendOnPass(format);
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, 4096> text{};
  const size_t size = std::strftime(text.data(), text.size(), format.text().c_str(), &local);
  if (size == 0 && format.Truthy()) throw TemplateError("the format given to strftime_now is too long");
  return Value::String(ReplaceBrokenUtf8({text.data(), size}));
}

}  // namespace

Dict MembersFrom(const Arguments& arguments) {
  if (arguments.positional.size() > 1) throw TemplateError("expected at most one dict to copy");
  Dict members = arguments.positional.empty() ? Dict() : arguments.positional[0].members();
  for (const auto& [name, value] : arguments.named) Set(members, name, value);
  return members;
}

Value FindGlobal(std::string_view name) {
  if (name == "range") return Value::Callable(Range);
  if (name == "dict") return Value::Callable(MakeDict);
  if (name == "raise_exception") return Value::Callable(RaiseException);
  if (name == "strftime_now") return Value::Callable(FormatNow);
  return {};
}

}  // namespace reins::jinja
