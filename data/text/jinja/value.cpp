#include "data/text/jinja/value.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "data/text/jinja/error.h"
#include "data/text/jinja/meter.h"
#include "data/text/unicode.h"

namespace reins::jinja {
namespace {

void CheckNesting(int nesting) {
  if (nesting > kMaxValueNesting) {
    throw TemplateError("a value is nested more than " + std::to_string(kMaxValueNesting) + " deep");
  }
}

Value CheckedString(const std::string& text) {
  if (FindBrokenUtf8(text) != std::string_view::npos) throw TemplateError("a message or variable is not UTF-8");
  return Value::String(text);
}

void SpendOnComparing(const Value& a, const Value& b) {
  Meter::Spend(kWorkOfItem + (a.is_string() && b.is_string() ? std::min(a.text().size(), b.text().size()) : 0));
}

// A payload that counts as memory in use for as long as any value has it.
template <typename Content>
std::shared_ptr<void> Metered(Content content) {
  struct Block {
    Content content;
    Meter::Memory memory;
  };
  const auto block = std::make_shared<Block>();
  block->memory.Grow(sizeof(Block) + (content.capacity() * sizeof(content[0])));
  block->content = std::move(content);
  return {block, &block->content};
}

}  // namespace

void CheckSize(size_t bytes) {
  if (bytes > kMaxValueBytes) {
    throw TemplateError("a value or the output is larger than " + std::to_string(kMaxValueBytes >> 20U) + " MiB");
  }
}

void Append(std::string& out, std::string_view text) {
  CheckSize(out.size() + text.size());
  Meter::Spend(kWorkOfCharacter + text.size());
  out.append(text);
}

int64_t CheckRepeats(size_t bytes, int64_t times) {
  if (bytes == 0 || times <= 0) return 0;
  CheckSize(bytes * std::min<size_t>(times, kMaxValueBytes + 1));
  return times;
}

// Out of line, since inlining these everywhere doubles the time to compile the interpreter.
Value::Value() = default;
Value::~Value() = default;
Value::Value(const Value& other) = default;
Value::Value(Value&& other) noexcept = default;
Value& Value::operator=(const Value& other) = default;
Value& Value::operator=(Value&& other) noexcept = default;

Value::Value(Type type, std::shared_ptr<void> payload) : type_(type), payload_(std::move(payload)) {}

void Value::Hold(const Value& member) {
  CheckNesting(member.nesting_ + 1);
  CheckSize(deep_size_ + member.deep_size_);
  nesting_ = std::max<int>(nesting_, member.nesting_ + 1);
  deep_size_ += member.deep_size_;
}

Value Value::Undefined(std::string why) { return {Type::kUndefined, Metered(std::move(why))}; }
Value Value::None() { return {Type::kNone, nullptr}; }

Value Value::Bool(bool value) {
  Value result = Int(value ? 1 : 0);
  result.type_ = Type::kBool;
  return result;
}

Value Value::Int(int64_t value) {
  Value result(Type::kInt, nullptr);
  result.integer_ = value;
  return result;
}

Value Value::Float(double value) {
  Value result(Type::kFloat, nullptr);
  result.float_ = value;
  return result;
}

Value Value::String(std::string text, Type type) {
  CheckSize(text.size());
  Value result(type, Metered(std::move(text)));
  result.deep_size_ += result.text().size();
  return result;
}

Value Value::Sequence(List items, Type type) {
  Value result(type, Metered(std::move(items)));
  for (const Value& item : result.items()) result.Hold(item);
  return result;
}

Value Value::Mapping(Dict members) {
  Value result(Type::kDict, Metered(std::move(members)));
  for (const auto& [key, value] : result.members()) {
    result.Hold(key);
    result.Hold(value);
  }
  return result;
}

Value Value::Namespace(Dict& members) { return {Type::kNamespace, {std::shared_ptr<void>(), &members}}; }

Value Value::Loop(const Value& items, int64_t index) {
  Value result = items;
  result.type_ = Type::kLoop;
  result.integer_ = index;
  return result;
}

Value Value::Callable(Function function, const Value& held) {
  Value result(Type::kFunction, std::make_shared<Function>(std::move(function)));
  result.Hold(held);
  return result;
}

Value Value::FromJson(const Json& json, int nesting) {
  CheckNesting(nesting);
  if (json.is_string()) return CheckedString(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Bool(json.get<bool>());
  if (json.is_number_float()) return Float(json.get<double>());
  if (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX) {
    throw TemplateError("the integer " + std::to_string(json.get<uint64_t>()) + " does not fit in 64 bits");
  }
  if (json.is_number()) return Int(json.get<int64_t>());
  if (json.is_array()) {
    List items;
    items.reserve(json.size());
    for (const Json& item : json) items.push_back(FromJson(item, nesting + 1));
    return Sequence(std::move(items));
  }
  if (!json.is_object()) return None();
  Dict members;
  members.reserve(json.size());
  for (const auto& [key, value] : json.get_ref<const Json::object_t&>()) {
    members.emplace_back(CheckedString(key), FromJson(value, nesting + 1));
  }
  return Mapping(std::move(members));
}

int64_t Value::integer() const {
  if (!is_integer()) ThrowNot("an integer");
  return integer_;
}

double Value::number() const {
  if (!is_number()) ThrowNot("a number");
  return is_integer() ? static_cast<double>(integer_) : float_;
}

const std::string& Value::text() const {
  if (!is_string()) ThrowNot("a string");
  return *static_cast<std::string*>(payload_.get());
}

const List& Value::items() const {
  if (!is_array() && type_ != Type::kGenerator && type_ != Type::kLoop) ThrowNot("a list");
  return *static_cast<List*>(payload_.get());
}

const Dict& Value::members() const {
  if (type_ != Type::kDict && type_ != Type::kNamespace) ThrowNot("a dict");
  return *static_cast<Dict*>(payload_.get());
}

Dict& Value::namespace_members() const {
  if (type_ != Type::kNamespace) ThrowNot("a namespace");
  return *static_cast<Dict*>(payload_.get());
}

const Function& Value::function() const {
  if (type_ != Type::kFunction) ThrowNot("a function");
  return *static_cast<Function*>(payload_.get());
}

bool Value::Truthy() const {
  if (is_number()) return number() != 0;
  if (is_string()) return !text().empty();
  if (is_array() || type_ == Type::kDict) return Length() > 0;
  return given();
}

int64_t Value::Length() const {
  if (!defined()) return 0;
  if (is_string()) {
    Meter::Spend(text().size());
    return static_cast<int64_t>(CountCharacters(text()));
  }
  if (type_ == Type::kDict) return std::ssize(members());
  if (type_ == Type::kGenerator) ThrowNot("a list");
  return std::ssize(items());
}

List Value::Iterate() const {
  SpendOnPass(*this);
  List result;
  if (is_string()) {
    CheckSize(Length() * sizeof(Value));
    for (std::string_view rest = text(); !rest.empty();) {
      std::string character;
      AppendUtf8(PopFront(rest), character);
      result.push_back(String(std::move(character)));
    }
  } else if (type_ == Type::kDict) {
    for (const auto& member : members()) result.push_back(member.first);
  } else if (defined()) {
    result = items();
  }
  return result;
}

size_t Value::ShallowSize() const {
  if (is_string()) return text().size();
  if (is_array() || type_ == Type::kGenerator || type_ == Type::kLoop) return items().size() * sizeof(Value);
  if (type_ == Type::kDict || type_ == Type::kNamespace) return members().size() * sizeof(Dict::value_type);
  return 0;
}

std::string Value::TypeName() const {
  constexpr std::array kNames = {"undefined", "none",        "a boolean", "an integer", "a float",
                                 "a string",  "a string",    "a list",    "a tuple",    "a generator",
                                 "a dict",    "a namespace", "the loop",  "a function"};
  return kNames[static_cast<size_t>(type_)];
}

void Value::ThrowNot(const char* expected) const {
  if (!defined() && payload_) throw TemplateError(*static_cast<std::string*>(payload_.get()));
  throw TemplateError(std::string("expected ") + expected + " but found " + TypeName());
}

void SpendOnPass(const Value& value) { Meter::Spend(value.ShallowSize() * (value.is_string() ? kWorkOfCharacter : 1)); }

bool Equal(const Value& a, const Value& b) {
  SpendOnComparing(a, b);
  if (a.is_integer() && b.is_integer()) return a.integer() == b.integer();
  if (a.is_number() && b.is_number()) return a.number() == b.number();
  if (a.is_string() && b.is_string()) return a.text() == b.text();
  if (a.type() != b.type()) return false;
  if (a.is_array()) return std::ranges::equal(a.items(), b.items(), Equal);
  if (a.type() == Value::Type::kNamespace) return &a.members() == &b.members();
  if (a.type() != Value::Type::kDict) return !a.given();
  if (a.Length() != b.Length()) return false;
  for (size_t i = 0; i < a.members().size(); ++i) {
    const auto& [key, value] = a.members()[i];
    // Equal dicts mostly share their order, which saves the search.
    const Value* other = Equal(key, b.members()[i].first) ? &b.members()[i].second : Find(b.members(), key);
    if (other == nullptr || !Equal(value, *other)) return false;
  }
  return true;
}

bool Less(const Value& a, const Value& b) {
  SpendOnComparing(a, b);
  if (a.is_integer() && b.is_integer()) return a.integer() < b.integer();
  if (a.is_string()) return a.text() < b.text();
  if (!a.is_array() || a.type() != b.type()) return a.number() < b.number();
  const auto [in_a, in_b] = std::ranges::mismatch(a.items(), b.items(), Equal);
  return in_b != b.items().end() && (in_a == a.items().end() || Less(*in_a, *in_b));
}

const Value* Find(const Dict& members, const Value& key) {
  for (const auto& [name, value] : members) {
    if (Equal(name, key)) return &value;
  }
  return nullptr;
}

const Value* Find(const Dict& members, std::string_view key) {
  Meter::Spend(members.size() * (4 + (key.size() / kWorkOfItem)));
  for (const auto& [name, value] : members) {
    if (name.is_string() && name.text() == key) return &value;
  }
  return nullptr;
}

void Set(Dict& members, const Value& key, Value value) {
  const auto found = std::ranges::find_if(members, [&](const auto& member) { return Equal(member.first, key); });
  if (found == members.end()) {
    members.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

void Arguments::BindTo(std::span<const std::string_view> parameters, std::span<Value> values) const {
  if (positional.size() > parameters.size()) {
    throw TemplateError("a call has " + std::to_string(positional.size()) + " arguments, and takes at most " +
                        std::to_string(parameters.size()));
  }
  std::ranges::copy(positional, values.begin());
  for (const auto& [name, value] : named) {
    Meter::Spend(parameters.size() * (4 + (name.text().size() / kWorkOfItem)));
    const size_t index = std::ranges::find(parameters, name.text()) - parameters.begin();
    if (index == parameters.size() || index < positional.size()) {
      throw TemplateError("a call has an unknown or repeated argument '" + name.text() + "'");
    }
    values[index] = value;
  }
}

}  // namespace reins::jinja
