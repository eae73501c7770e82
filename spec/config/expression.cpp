#include "spec/config/expression.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/installation.h"
#include "base/secrets.h"
#include "spec/config/cursor.h"
#include "spec/config/scalars.h"
#include "spec/config/shipped_recipes.h"

namespace reins::config {
namespace {

constexpr std::string_view kNotInNames = "\\{}()[]:'\" \t";

constexpr size_t kMostReferenceBytes = 1024;

// One leading dot means a sibling of `from`, and each further dot a level up.
std::optional<KeyPath> Target(const std::string& reference, KeyPath from) {
  const size_t dots = reference.find_first_not_of('.');
  if (dots > from.size()) return std::nullopt;
  from.resize(dots == 0 ? 0 : from.size() - dots);
  for (std::string& name : SplitKey(reference.substr(dots))) from.push_back(std::move(name));
  return from;
}

class Evaluator {
 public:
  Evaluator(const std::string& text, const ExpressionScope& scope) : cursor_(text), scope_(scope) {}

  // Up to the closing `quote`, or with none to the end.
  Json Text(const std::string& quote) {
    Pieces pieces;
    while (!cursor_.AtEnd()) {
      const size_t backslashes = cursor_.TakeWhile("\\").size();
      const bool closes = !quote.empty() && cursor_.Sees(quote);
      if (!closes && !cursor_.Sees("${")) {
        const std::string next = cursor_.Take(1);
        Append(pieces, std::string(backslashes, '\\') + next + cursor_.TakeUntil("\\$'\""));
        continue;
      }
      if (backslashes > 1) Append(pieces, std::string(backslashes / 2, '\\'));
      if (backslashes % 2 == 1) {
        Append(pieces, cursor_.Take(1));
      } else if (closes) {
        cursor_.Skip(quote);
        return Spliced(pieces.value_or(""));
      } else {
        Append(pieces, Interpolation());
      }
    }
    if (!quote.empty()) Fail("a quote is not closed");
    return pieces.value_or("");
  }

 private:
  // A lone piece keeps its type.
  using Pieces = std::optional<Json>;

  [[noreturn]] void Fail(const std::string& problem) const { throw ConfigError(scope_.where, problem); }

  // As Python's str() writes it.
  std::string Spliced(const Json& value) const {
    if (value.is_structured()) Fail(absl::StrCat(Show(value), " cannot be part of a text"));
    if (value.is_string()) return value.get<std::string>();
    if (value.is_null()) return "None";
    if (value.is_boolean()) return value.get<bool>() ? "True" : "False";
    const auto number = value.get<double>();
    return std::isfinite(number) ? value.dump() : absl::StrCat(number);
  }

  void Append(Pieces& pieces, Json piece) const {
    if (!pieces) {
      pieces = std::move(piece);
      return;
    }
    if (!pieces->is_string()) pieces = Spliced(*pieces);
    pieces->get_ref<std::string&>() += Spliced(piece);
  }

  Json Interpolation() {
    if (++scope_.nesting > kMostDepth) Fail(absl::StrCat("interpolations nest more than ", kMostDepth, " deep"));
    cursor_.Skip("${");
    cursor_.TakeSpaces();
    const std::string name = Name();
    cursor_.TakeSpaces();
    Json value = cursor_.Skip(":") ? Call(name, Arguments()) : Reference(name);
    scope_.budget.Spend(value, scope_.key.size(), scope_.where);
    --scope_.nesting;
    return value;
  }

  // A resolver's name, or a key with a[0] rewritten as a.0.
  std::string Name() {
    std::string name;
    while (name.size() <= kMostReferenceBytes) {
      if (cursor_.Sees("${")) {
        name += Spliced(Interpolation());
      } else if (cursor_.Skip("[")) {
        if (!name.empty() && !name.ends_with('.')) name += '.';
      } else if (!cursor_.Skip("]")) {
        if (cursor_.AtEnd() || cursor_.SeesOneOf(kNotInNames)) return name;
        name += cursor_.Take(1);
      }
    }
    Fail(absl::StrCat("the name in a ${ is longer than ", kMostReferenceBytes, " bytes"));
  }

  Json Reference(const std::string& name) {
    if (!cursor_.Skip("}") || name.empty()) Fail(R"(write an interpolation as ${a.b}, or a literal one as \${)");
    const std::optional<KeyPath> target = Target(name, scope_.key);
    if (!target) Fail(absl::StrCat("${", name, "} points above the top of the config"));
    return scope_.look_up(*target);
  }

  std::vector<Json> Arguments() {
    std::vector<Json> arguments;
    cursor_.TakeSpaces();
    while (!cursor_.Skip("}")) {
      if (!arguments.empty() && !cursor_.Skip(",")) Fail("a ${ is not closed");
      cursor_.TakeSpaces();
      arguments.push_back(cursor_.SeesOneOf("'\"") ? Text(cursor_.Take(1)) : Unquoted());
      cursor_.TakeSpaces();
    }
    return arguments;
  }

  Json Unquoted() {
    Pieces pieces;
    bool interpolates = false;
    for (std::string spaces; !cursor_.AtEnd() && !cursor_.SeesOneOf(",}"); spaces = cursor_.TakeSpaces()) {
      if (!spaces.empty()) Append(pieces, spaces);
      if (cursor_.Sees("${")) {
        interpolates = true;
        Append(pieces, Interpolation());
      } else if (cursor_.SeesOneOf("[{")) {
        Fail("a resolver takes no list or map; put text that has brackets in quotes");
      } else {
        Append(pieces, cursor_.Sees("\\") ? cursor_.TakeEscape() : cursor_.Take(1));
      }
    }
    if (!pieces) return "";
    return interpolates ? *pieces : ArgumentScalar(pieces->get<std::string>());
  }

  Json Call(const std::string& resolver, const std::vector<Json>& arguments) const {
    if (resolver == "oc.env") return Environment(arguments);
    if (resolver == kSharedFolderResolver && arguments.empty()) return SharedFolder().string();
    if (resolver != "add" && resolver != "mul" && resolver != "div" && resolver != "max") {
      Fail(absl::StrCat("there is no resolver ", Show(resolver), "; use add, mul, div, max or oc.env"));
    }
    if (arguments.size() != 2) Fail(absl::StrCat(resolver, " takes two arguments, not ", arguments.size()));
    const Json left = NumberIfSpelled(arguments[0]);
    const Json right = NumberIfSpelled(arguments[1]);
    if (!left.is_number() || !right.is_number()) {
      Fail(absl::StrCat(resolver, " takes numbers, not ", Show(left), " and ", Show(right)));
    }
    return Arithmetic(resolver, left, right);
  }

  Json Arithmetic(const std::string& resolver, const Json& left, const Json& right) const {
    if (resolver == "max") return right > left ? right : left;
    if (resolver == "div") {
      if (right == 0) Fail("div cannot divide by 0");
      return left.get<double>() / right.get<double>();
    }
    const bool adds = resolver == "add";
    if (left.is_number_float() || right.is_number_float()) {
      return adds ? left.get<double>() + right.get<double>() : left.get<double>() * right.get<double>();
    }
    int64_t result = 0;
    if (adds ? __builtin_add_overflow(left.get<int64_t>(), right.get<int64_t>(), &result)
             : __builtin_mul_overflow(left.get<int64_t>(), right.get<int64_t>(), &result)) {
      Fail(absl::StrCat("the result of ", resolver, " does not fit 64 bits"));
    }
    return result;
  }

  Json Environment(const std::vector<Json>& arguments) const {
    if (arguments.empty() || arguments.size() > 2) Fail("write it as ${oc.env:NAME} or ${oc.env:NAME,default}");
    const std::string name = Spliced(arguments[0]);
    const char* set = std::getenv(name.c_str());
    if (set == nullptr && arguments.size() == 1) Fail(absl::StrCat("the environment variable ", name, " is not set"));
    if (set == nullptr && arguments[1].is_null()) return {};
    const std::string value = set != nullptr ? set : Spliced(arguments[1]);
    return scope_.hides_secrets && IsSecretName(name) && value.size() >= kShortestSecret ? Json(kHidden) : Json(value);
  }

  Cursor cursor_;
  const ExpressionScope& scope_;
};

}  // namespace

Json Evaluate(const std::string& text, const ExpressionScope& scope) { return Evaluator(text, scope).Text(""); }

std::optional<KeyPath> PlainReference(const Json& value, const KeyPath& key) {
  if (!value.is_string() || value.get_ref<const std::string&>().size() > kMostReferenceBytes) return std::nullopt;
  Cursor cursor(value.get_ref<const std::string&>());
  if (!cursor.Skip("${")) return std::nullopt;
  const std::string name = cursor.TakeUntil(kNotInNames);
  return cursor.Skip("}") && cursor.AtEnd() ? Target(name, key) : std::nullopt;
}

std::string EscapeInterpolations(const std::string& text) {
  std::string escaped;
  for (Cursor cursor(text); !cursor.AtEnd(); escaped += cursor.Take(1)) {
    const size_t backslashes = cursor.TakeWhile("\\").size();
    escaped.append(cursor.Sees("${") ? (2 * backslashes) + 1 : backslashes, '\\');
  }
  return escaped;
}

}  // namespace reins::config
