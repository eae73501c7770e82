#include "spec/config/overrides.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"
#include "spec/config/cursor.h"
#include "spec/config/redaction.h"
#include "spec/config/scalars.h"

namespace reins::config {
namespace {

class OverrideParser {
 public:
  explicit OverrideParser(const std::string& argument)
      : where_("override " + Show(CutAtSecret(argument))), cursor_(argument) {}

  Override Parse() {
    Override result;
    if (cursor_.Skip("~")) {
      result.action = Override::Action::kDelete;
    } else if (!cursor_.Skip("++") && cursor_.Skip("+")) {
      result.action = Override::Action::kAdd;
    }
    result.key = SplitKey(cursor_.TakeUntil("="));
    const bool has_value = cursor_.Skip("=");
    if (!std::ranges::all_of(result.key, IsName) || (!has_value && result.action != Override::Action::kDelete)) {
      Fail("write it as key=value with no spaces, such as grpo.max_num_steps=10");
    }
    for (const std::string& name : result.key) SizeBudget::CheckName(name, where_);
    if (!has_value) return result;

    cursor_.TakeSpaces();
    result.value = cursor_.AtEnd() ? Json("") : Value(result.key.size(), ",");
    if (cursor_.Sees(",")) Fail("a list needs brackets, as in key=[1,2], and text with a comma needs quotes");
    if (!cursor_.AtEnd()) Fail("more follows the value; put text in quotes");
    return result;
  }

 private:
  static bool IsName(const std::string& name) {
    return !name.empty() && name[0] != '-' &&
           std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-' || c == '$'; });
  }

  [[noreturn]] void Fail(const std::string& advice) const { throw ConfigError(where_, advice); }

  // An unquoted value runs until one of `ends`.
  Json Value(size_t depth, std::string_view ends) {
    if (depth > kMostDepth) Fail(absl::StrCat("values nest more than ", kMostDepth, " deep"));
    cursor_.TakeSpaces();
    Json value;
    if (cursor_.Skip("[")) {
      value = List(depth);
    } else if (cursor_.Skip("{")) {
      value = Map(depth);
    } else {
      value = cursor_.SeesOneOf("'\"") ? Json(Quoted()) : ArgumentScalar(Unquoted(ends));
    }
    cursor_.TakeSpaces();
    return value;
  }

  // Reads what lies before an item, and says whether there is one.
  bool NextItem(bool first, const char* closer) {
    cursor_.TakeSpaces();
    if (cursor_.Skip(closer)) return false;
    if (!first && !cursor_.Skip(",")) Fail(absl::StrCat("expected a comma or ", closer));
    cursor_.TakeSpaces();
    return true;
  }

  Json List(size_t depth) {
    Json list = Json::array();
    while (NextItem(list.empty(), "]")) list.push_back(Value(depth + 1, ",]}"));
    return list;
  }

  Json Map(size_t depth) {
    Json map = Json::object();
    while (NextItem(map.empty(), "}")) {
      const std::string name = cursor_.SeesOneOf("'\"") ? Quoted() : Unquoted(":,}");
      if (!cursor_.Skip(":")) Fail("write a map as {key:value,key:value}, and put text that starts with { in quotes");
      map[name] = Value(depth + 1, ",]}");
      SizeBudget::CheckMapSize(map.size(), where_);
    }
    return map;
  }

  // Backslashes are escapes only where they come right before the quote character.
  std::string Quoted() {
    const std::string quote = cursor_.Take(1);
    std::string text;
    while (!cursor_.AtEnd()) {
      const size_t backslashes = cursor_.TakeWhile("\\").size();
      if (!cursor_.Skip(quote)) {
        text.append(backslashes, '\\').append(cursor_.Take(1));
        continue;
      }
      text.append(backslashes / 2, '\\');
      if (backslashes % 2 == 0) return text;
      text += quote;
    }
    Fail("a quote is not closed");
  }

  std::string Unquoted(std::string_view ends) {
    std::string text;
    for (std::string spaces; !cursor_.AtEnd() && !cursor_.SeesOneOf(ends); spaces = cursor_.TakeSpaces()) {
      text += spaces;
      if (cursor_.Sees("${")) {
        text += Interpolation();
      } else {
        text += cursor_.Sees("\\") ? cursor_.TakeEscape() : cursor_.Take(1);
      }
    }
    if (text.empty()) Fail("a value is missing, or a bracket is not closed");
    return text;
  }

  std::string Interpolation() {
    std::string text = cursor_.Take(2);
    for (int open = 1; open > 0;) {
      text += cursor_.TakeUntil("{}");
      if (cursor_.AtEnd()) Fail("a ${ is not closed");
      open += cursor_.Sees("{") ? 1 : -1;
      text += cursor_.Take(1);
    }
    return text;
  }

  std::string where_;
  Cursor cursor_;
};

}  // namespace

Override ParseOverride(const std::string& argument) { return OverrideParser(argument).Parse(); }

}  // namespace reins::config
