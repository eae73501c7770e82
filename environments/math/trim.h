#pragma once

#include <algorithm>
#include <string_view>

namespace reins {

inline constexpr std::string_view kWhitespace = " \t\r\n\f\v";

inline std::string_view DropFront(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

inline std::string_view DropBack(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

inline std::string_view Trim(std::string_view text) { return DropBack(DropFront(text, kWhitespace), kWhitespace); }

}  // namespace reins
