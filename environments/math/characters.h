#pragma once

// Text as code points, for the checkers whose rules come from Python's strings.

#include <string>
#include <string_view>

namespace reins {

// A byte that is not UTF-8 becomes U+FFFD.
std::u32string ToCharacters(std::string_view text);

// Character by character, so positions stay the same.
std::u32string ToLowerCase(std::u32string text);

// As Python's str.isspace.
bool IsSpace(char32_t character);

std::u32string_view DropLeadingSpaces(std::u32string_view text);

}  // namespace reins
