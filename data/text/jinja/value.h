#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/json.h"

namespace reins::jinja {

// No value, and no output, is larger or deeper than this.
inline constexpr size_t kMaxValueBytes = size_t{64} << 20U;
inline constexpr int kMaxValueNesting = 200;

// These throw TemplateError past kMaxValueBytes.
void CheckSize(size_t bytes);
void Append(std::string& out, std::string_view text);
// Checks the size of `times` copies of `bytes`, and returns how many of them add anything.
int64_t CheckRepeats(size_t bytes, int64_t times);

class Value;
struct Arguments;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // In order of insertion.
using Function = std::function<Value(const Arguments&)>;

// A Python value as templates see it. Immutable, but for a namespace's members, and cheap to copy.
// Whatever Python would raise an exception for throws TemplateError.
class Value {
 public:
  enum class Type : uint8_t {
    kUndefined,
    kNone,
    kBool,
    kInt,
    kFloat,
    kString,
    kMarkup,  // A string marked safe, which escapes what is added to it.
    kList,
    kTuple,
    kGenerator,  // What map, select and the like give: always true, and with no length.
    kDict,
    kNamespace,
    kLoop,
    kFunction,
  };

  Value();  // Undefined.
  ~Value();
  Value(const Value& other);
  Value(Value&& other) noexcept;
  Value& operator=(const Value& other);
  Value& operator=(Value&& other) noexcept;

  // `why` is the error if the value is used.
  static Value Undefined(std::string why);
  static Value None();
  static Value Bool(bool value);
  static Value Int(int64_t value);
  static Value Float(double value);
  static Value String(std::string text, Type type = Type::kString);  // Valid UTF-8.
  static Value Sequence(List items, Type type = Type::kList);
  static Value Mapping(Dict members);
  // Does not own the members, so that namespaces which hold each other leak nothing.
  static Value Namespace(Dict& members);
  static Value Loop(const Value& items, int64_t index);
  // `held` is a value that the function keeps alive, which counts toward nesting.
  static Value Callable(Function function, const Value& held = {});
  static Value FromJson(const Json& json, int nesting = 0);

  Type type() const { return type_; }
  bool defined() const { return type_ != Type::kUndefined; }
  bool given() const { return defined() && type_ != Type::kNone; }
  bool is_integer() const { return type_ == Type::kInt || type_ == Type::kBool; }
  bool is_number() const { return is_integer() || type_ == Type::kFloat; }
  bool is_string() const { return type_ == Type::kString || type_ == Type::kMarkup; }
  bool is_array() const { return type_ == Type::kList || type_ == Type::kTuple; }

  // Each throws for a value of another type.
  int64_t integer() const;
  double number() const;
  const std::string& text() const;
  const List& items() const;    // Of a list, tuple, generator or loop.
  const Dict& members() const;  // Of a dict or namespace.
  Dict& namespace_members() const;
  const Function& function() const;
  int64_t loop_index() const { return integer_; }

  bool Truthy() const;
  int64_t Length() const;
  List Iterate() const;

  // Roughly the bytes of the value itself, and of all that it holds: the cost of copying it, and of printing it.
  size_t ShallowSize() const;
  size_t DeepSize() const { return deep_size_; }

  std::string TypeName() const;
  [[noreturn]] void ThrowNot(const char* expected) const;

 private:
  Value(Type type, std::shared_ptr<void> payload);
  void Hold(const Value& member);

  Type type_ = Type::kUndefined;
  uint16_t nesting_ = 0;
  uint32_t deep_size_ = sizeof(Value);
  union {
    int64_t integer_ = 0;
    double float_;
  };
  std::shared_ptr<void> payload_;
};

// Counts one pass over the characters, items or members of `value`.
void SpendOnPass(const Value& value);

bool Equal(const Value& a, const Value& b);
bool Less(const Value& a, const Value& b);

// Null if absent.
const Value* Find(const Dict& members, const Value& key);
const Value* Find(const Dict& members, std::string_view key);
void Set(Dict& members, const Value& key, Value value);

struct Arguments {
  List positional;
  Dict named;

  // A value for each parameter, undefined where none was passed. Throws for arguments that fit no parameter.
  void BindTo(std::span<const std::string_view> parameters, std::span<Value> values) const;

  template <typename... Names>
  std::array<Value, sizeof...(Names)> Bind(Names... parameters) const {
    std::array<Value, sizeof...(Names)> values;
    BindTo(std::array<std::string_view, sizeof...(Names)>{parameters...}, values);
    return values;
  }
};

}  // namespace reins::jinja
