#include <algorithm>
#include <map>

#include "data/text/jinja/builtins.h"
#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/jinja/printing.h"
#include "data/text/jinja/strings.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

using Type = Value::Type;
using Method = Value (*)(const Value& self, const Arguments& arguments);
using Methods = std::map<std::string_view, Method>;

int64_t Limit(const Value& limit) { return limit.given() ? std::max<int64_t>(limit.integer(), -1) : -1; }

template <bool kFront, bool kBack>
Value Strip(const Value& self, const Arguments& arguments) {
  const auto [characters] = arguments.Bind("chars");
  std::string_view text = self.text();
  if (kFront) text = StripFront(text, characters);
  if (kBack) text = StripBack(text, characters);
  return Value::String(std::string(text), self.type());
}

template <List (*kSplit)(std::string_view, const Value&, int64_t)>
Value SplitWith(const Value& self, const Arguments& arguments) {
  const auto [separator, limit] = arguments.Bind("sep", "maxsplit");
  return Value::Sequence(kSplit(self.text(), separator, Limit(limit)));
}

template <std::string (*kConvert)(std::string_view)>
Value Convert(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Value::String(kConvert(self.text()), self.type());
}

std::string Capitalize(std::string_view text) {
  return CapitalizeAfter(text, [](char32_t) { return false; });
}

std::string Title(std::string_view text) { return CapitalizeAfter(text, IsUncased); }

template <bool kFront>
Value HasAffix(const Value& self, const Arguments& arguments) {
  const auto [affixes] = arguments.Bind("affix");
  SpendOnPass(affixes);
  return Value::Bool(
      std::ranges::any_of(affixes.type() == Type::kTuple ? affixes.items() : List{affixes}, [&](const Value& affix) {
        Meter::Spend(kWorkOfItem + affix.text().size());
        return kFront ? self.text().starts_with(affix.text()) : self.text().ends_with(affix.text());
      }));
}

template <bool kFront>
Value RemoveAffix(const Value& self, const Arguments& arguments) {
  if (!HasAffix<kFront>(self, arguments).Truthy()) return self;
  const size_t size = arguments.Bind("affix")[0].text().size();
  return Value::String(self.text().substr(kFront ? size : 0, self.text().size() - size));
}

template <List (*kSplit)(std::string_view, const Value&, int64_t)>
Value FindWith(const Value& self, const Arguments& arguments) {
  const List pieces = kSplit(self.text(), Value::String(arguments.Bind("sub")[0].text()), 1);
  return Value::Int(pieces.size() == 2 ? pieces[0].Length() : -1);
}

Value CountParts(const Value& self, const Arguments& arguments) {
  return Value::Int(std::ssize(Split(self.text(), Value::String(arguments.Bind("sub")[0].text()), -1)) - 1);
}

Value IsAllSpace(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  return Value::Bool(self.Truthy() && StripFront(self.text()).empty());
}

Value Lines(const Value& self, const Arguments& arguments) {
  return Value::Sequence(SplitLines(self.text(), arguments.Bind("keepends")[0].Truthy()));
}

Value JoinStrings(const Value& self, const Arguments& arguments) {
  const List items = arguments.Bind("iterable")[0].Iterate();
  if (const auto other = std::ranges::find_if_not(items, &Value::is_string); other != items.end()) {
    other->ThrowNot("a string");
  }
  return Value::String(Join(items, self.text()));
}

Value ReplaceParts(const Value& self, const Arguments& arguments) {
  const auto [from, to, limit] = arguments.Bind("old", "new", "count");
  return Value::String(Replace(self.text(), from.text(), to.text(), Limit(limit)));
}

Value Format(const Value& self, const Arguments& arguments) {
  return Value::String(BraceFormat(self.text(), arguments));
}

Value CountItems(const Value& self, const Arguments& arguments) {
  return Value::Int(std::ranges::count_if(self.items(), std::bind_front(Equal, arguments.Bind("value")[0])));
}

Value IndexOfItem(const Value& self, const Arguments& arguments) {
  const auto found = std::ranges::find_if(self.items(), std::bind_front(Equal, arguments.Bind("value")[0]));
  if (found == self.items().end()) throw TemplateError("index() found no such item");
  return Value::Int(found - self.items().begin());
}

Value Get(const Value& self, const Arguments& arguments) {
  const auto [key, otherwise] = arguments.Bind("key", "default");
  if (const Value* member = Find(self.members(), key)) return *member;
  return arguments.positional.size() > 1 ? otherwise : Value::None();
}

template <bool kKeys, bool kValues>
Value ListMembers(const Value& self, const Arguments& arguments) {
  arguments.Bind();
  List items;
  for (const auto& [key, value] : self.members()) {
    const Value& one = kKeys ? key : value;
    items.push_back(kKeys && kValues ? Value::Sequence({key, value}, Type::kTuple) : one);
  }
  return Value::Sequence(std::move(items));
}

Value Cycle(const Value& self, const Arguments& arguments) {
  if (arguments.positional.empty()) throw TemplateError("loop.cycle needs items to cycle through");
  return arguments.positional[self.loop_index() % arguments.positional.size()];
}

const Methods& MethodsOf(const Value& object) {
  static const Methods kOfStrings = {
      {"capitalize", Convert<Capitalize>},
      {"count", CountParts},
      {"endswith", HasAffix<false>},
      {"find", FindWith<Split>},
      {"format", Format},
      {"isspace", IsAllSpace},
      {"join", JoinStrings},
      {"lower", Convert<Lower>},
      {"lstrip", Strip<true, false>},
      {"removeprefix", RemoveAffix<true>},
      {"removesuffix", RemoveAffix<false>},
      {"replace", ReplaceParts},
      {"rfind", FindWith<SplitFromBack>},
      {"rsplit", SplitWith<SplitFromBack>},
      {"rstrip", Strip<false, true>},
      {"split", SplitWith<Split>},
      {"splitlines", Lines},
      {"startswith", HasAffix<true>},
      {"strip", Strip<true, true>},
      {"title", Convert<Title>},
      {"upper", Convert<Upper>},
  };
  static const Methods kOfLists = {{"count", CountItems}, {"index", IndexOfItem}};
  static const Methods kOfDicts = {{"get", Get},
                                   {"items", ListMembers<true, true>},
                                   {"keys", ListMembers<true, false>},
                                   {"values", ListMembers<false, true>}};
  static const Methods kOfLoops = {{"cycle", Cycle}};
  static const Methods kOfOthers;
  if (object.is_string()) return kOfStrings;
  if (object.is_array()) return kOfLists;
  if (object.type() == Type::kDict) return kOfDicts;
  return object.type() == Type::kLoop ? kOfLoops : kOfOthers;
}

Value LoopField(const Value& loop, std::string_view name) {
  const int64_t index = loop.loop_index();
  const int64_t after = loop.Length() - index - 1;
  if (name == "index0") return Value::Int(index);
  if (name == "index") return Value::Int(index + 1);
  if (name == "first") return Value::Bool(index == 0);
  if (name == "last") return Value::Bool(after == 0);
  if (name == "revindex0") return Value::Int(after);
  if (name == "revindex") return Value::Int(after + 1);
  if (name == "length") return Value::Int(loop.Length());
  if (name == "depth0") return Value::Int(0);
  if (name == "depth") return Value::Int(1);
  if (name == "previtem" && index > 0) return loop.items()[index - 1];
  if (name == "nextitem" && after > 0) return loop.items()[index + 1];
  return {};
}

}  // namespace

Value FindAttribute(const Value& object, std::string_view name) {
  const Methods& methods = MethodsOf(object);
  const auto method = methods.find(name);
  if (method != methods.end()) return Value::Callable(std::bind_front(method->second, object), object);
  return object.type() == Type::kLoop ? LoopField(object, name) : Value();
}

Value CallMethod(const Value& object, std::string_view name, const Arguments& arguments) {
  return MethodsOf(object).at(name)(object, arguments);
}

}  // namespace reins::jinja
