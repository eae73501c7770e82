#pragma once

#include <string>
#include <string_view>

namespace reins {

// One line of UTF-8 that cannot move the cursor or reorder text: such characters are spelled out, as in `\n`.
std::string Printable(std::string_view text);

// The same for text of several lines, which may hold tabs. Each line after the first starts with `indent`.
std::string PrintableLines(std::string_view text, const std::string& indent);

}  // namespace reins
