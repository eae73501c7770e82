#pragma once

// Small steps through text, safe at its ends.

#include <algorithm>
#include <string_view>

namespace reins::math {

inline constexpr size_t kNowhere = std::string_view::npos;
inline constexpr std::string_view kWhitespace = " \t\r\n\f\v";

// Zero outside the text, so also one before its start.
inline char At(std::string_view text, size_t index) { return index < text.size() ? text[index] : '\0'; }

inline std::string_view From(std::string_view text, size_t index) { return text.substr(std::min(index, text.size())); }

inline bool IsDigit(char c) { return c >= '0' && c <= '9'; }
constexpr bool IsLetter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }
inline bool IsWhitespace(char c) { return c == ' ' || (c >= '\t' && c <= '\r'); }
inline bool IsOneOf(char c, std::string_view characters) { return characters.find(c) != kNowhere; }
inline bool StartsCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0U) != 0x80U; }

// How many bytes in a row pass the test, from `index` on.
inline size_t RunAt(std::string_view text, size_t index, bool (*test)(char)) {
  text = From(text, index);
  return std::ranges::find_if_not(text, test) - text.begin();
}

// Much faster than a loop over the bytes, for a character that is rare.
template <typename Visit>
void ForEachPosition(std::string_view text, char wanted, Visit visit) {
  for (size_t at = text.find(wanted); at != kNowhere; at = text.find(wanted, at + 1)) visit(at);
}

// The size of the first of `choices` that the text starts with, or 0.
inline size_t PrefixSize(std::string_view text, std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find_if(choices, [&](std::string_view choice) { return text.starts_with(choice); });
  return found == choices.end() ? 0 : found->size();
}

// Passes over at most a screenful, so that searches which meet one long gap again and again stay linear.
inline size_t SkipWhitespace(std::string_view text, size_t index) {
  return index + RunAt(From(text, index).substr(0, 128), 0, IsWhitespace);
}

// The brace that closes the one at `opening`, or kNowhere.
inline size_t ClosingBrace(std::string_view text, size_t opening) {
  size_t depth = 0;
  for (size_t at = opening; at < text.size(); ++at) {
    if (text[at] == '{') ++depth;
    if (text[at] == '}' && --depth == 0) return at;
  }
  return kNowhere;
}

// Whether `word` is one of the list's, each of which has a space before and after it.
inline bool IsListed(std::string_view word, std::string_view list) {
  if (word.empty()) return false;
  for (size_t at = list.find(word); at != kNowhere; at = list.find(word, at + 1)) {
    if (At(list, at - 1) == ' ' && At(list, at + word.size()) == ' ') return true;
  }
  return false;
}

inline std::string_view DropFront(std::string_view text, std::string_view characters) {
  return From(text, text.find_first_not_of(characters));
}

inline std::string_view DropBack(std::string_view text, std::string_view characters) {
  return text.substr(0, text.find_last_not_of(characters) + 1);
}

inline std::string_view Trim(std::string_view text) { return DropBack(DropFront(text, kWhitespace), kWhitespace); }

}  // namespace reins::math
