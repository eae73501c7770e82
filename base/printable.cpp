#include "base/printable.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <utf8proc.h>

#include <vector>

namespace reins {
namespace {

bool SteersTheTerminal(int32_t code) {
  const utf8proc_property_t& property = *utf8proc_get_property(code);
  const bool reorders = (code >= 0x202A && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
  return reorders || property.category == UTF8PROC_CATEGORY_CC || property.category == UTF8PROC_CATEGORY_ZL ||
         property.category == UTF8PROC_CATEGORY_ZP;
}

std::string Escaped(std::string_view text, bool keep_tabs) {
  std::string escaped;
  while (!text.empty()) {
    int32_t code = 0;
    const ssize_t size = utf8proc_iterate(reinterpret_cast<const uint8_t*>(text.data()), std::ssize(text), &code);
    if (size < 0) {
      escaped += "\uFFFD";
    } else if (!SteersTheTerminal(code) || (keep_tabs && code == '\t')) {
      escaped += text.substr(0, size);
    } else if (code < 0x80) {
      escaped += absl::CHexEscape(std::string(1, static_cast<char>(code)));
    } else {
      absl::StrAppendFormat(&escaped, "\\u%04x", code);
    }
    text.remove_prefix(std::max<ssize_t>(size, 1));
  }
  return escaped;
}

}  // namespace

std::string Printable(std::string_view text) { return Escaped(text, /*keep_tabs=*/false); }

std::string PrintableLines(std::string_view text, const std::string& indent) {
  std::vector<std::string> lines = absl::StrSplit(std::string(text), '\n');
  for (std::string& line : lines) line = Escaped(line, /*keep_tabs=*/true);
  return absl::StrJoin(lines, "\n" + indent);
}

}  // namespace reins
