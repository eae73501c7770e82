#pragma once

#include <optional>
#include <string>

#include "data/text/jinja/value.h"

namespace reins::jinja {

// Python's str() and repr().
std::string ToText(const Value& value);
std::string Repr(const Value& value);

// Python's `format % values` and format.format(...), without widths or precisions.
std::string PercentFormat(std::string_view format, const List& values);
std::string BraceFormat(std::string_view format, const Arguments& arguments);

struct JsonStyle {
  bool ensure_ascii = false;
  bool sort_keys = false;
  std::optional<std::string> indent;
  std::string item_separator = ", ";
  std::string key_separator = ": ";
};

// Python's json.dumps.
std::string ToJson(const Value& value, const JsonStyle& style);

}  // namespace reins::jinja
