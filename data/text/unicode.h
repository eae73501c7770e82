#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace reins {

// The offset of the first byte that is not UTF-8, or npos.
size_t FindBrokenUtf8(std::string_view bytes);

// Puts one U+FFFD for each maximal broken sequence, as the Unicode standard recommends.
std::string ReplaceBrokenUtf8(std::string_view bytes);

void AppendUtf8(char32_t code, std::string& out);

// All that follow need valid UTF-8.

// Remove one character from text that is not empty.
char32_t PopFront(std::string_view& text);
char32_t PopBack(std::string_view& text);

size_t CountCharacters(std::string_view text);

// Unicode's White_Space property.
bool IsWhitespace(char32_t code);

template <typename Predicate>
std::string_view TrimFront(std::string_view text, const Predicate& unwanted) {
  for (std::string_view rest = text; !rest.empty() && unwanted(PopFront(rest));) text = rest;
  return text;
}

template <typename Predicate>
std::string_view TrimBack(std::string_view text, const Predicate& unwanted) {
  for (std::string_view rest = text; !rest.empty() && unwanted(PopBack(rest));) text = rest;
  return text;
}

// Normalization form C, in n log n time.
std::string ToNfc(std::string_view text);

}  // namespace reins
