#include "data/text/unicode.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <vector>

namespace reins {
namespace {

bool IsContinuation(char byte) { return (static_cast<uint8_t>(byte) & 0xC0U) == 0x80U; }

struct Sequence {
  size_t length;
  bool whole;
};

// The longest start of `bytes` that is, or could begin, a character: table 3-7 of the Unicode standard.
Sequence FirstSequence(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0xC2 || lead > 0xF4) return {.length = 1, .whole = lead < 0x80};
  const size_t needed = 2 + static_cast<size_t>(lead >= 0xE0) + static_cast<size_t>(lead >= 0xF0);
  if (bytes.size() > 1) {
    const auto second = static_cast<uint8_t>(bytes[1]);
    const bool overlong = (lead == 0xE0 && second < 0xA0) || (lead == 0xF0 && second < 0x90);
    const bool no_character = (lead == 0xED && second > 0x9F) || (lead == 0xF4 && second > 0x8F);
    if (overlong || no_character) return {.length = 1, .whole = false};
  }
  size_t length = 1;
  while (length < needed && length < bytes.size() && IsContinuation(bytes[length])) ++length;
  return {.length = length, .whole = length == needed};
}

int CombiningClass(utf8proc_int32_t code) { return utf8proc_get_property(code)->combining_class; }

// utf8proc_NFC would do, but it orders a run of combining marks in quadratic time.
void AppendNfc(std::string_view text, std::string& out) {
  std::vector<utf8proc_int32_t> codes;
  while (!text.empty()) {
    std::array<utf8proc_int32_t, 4> parts{};  // The longest canonical decomposition.
    const auto count = utf8proc_decompose_char(static_cast<utf8proc_int32_t>(PopFront(text)), parts.data(),
                                               parts.size(), UTF8PROC_DECOMPOSE, nullptr);
    codes.insert(codes.end(), parts.begin(), parts.begin() + count);
  }
  for (auto marks = codes.begin(); marks != codes.end();) {
    marks = std::find_if(marks, codes.end(), CombiningClass);
    const auto end = std::find_if_not(marks, codes.end(), CombiningClass);
    std::ranges::stable_sort(marks, end, {}, CombiningClass);
    marks = end;
  }
  codes.resize(utf8proc_normalize_utf32(codes.data(), std::ssize(codes),
                                        static_cast<utf8proc_option_t>(UTF8PROC_COMPOSE | UTF8PROC_STABLE)));
  for (const utf8proc_int32_t code : codes) AppendUtf8(code, out);
}

// True of characters that are already composed and join nothing before them. U+11A7 is one, and must be named:
// utf8proc 2.8 takes it for an empty final consonant and drops it.
bool StartsNfcSegment(char32_t code) { return code < 0x300 || code == 0x11A7; }

}  // namespace

size_t FindBrokenUtf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    const Sequence sequence = FirstSequence(bytes.substr(at));
    if (!sequence.whole) return at;
    at += sequence.length;
  }
  return std::string_view::npos;
}

std::string ReplaceBrokenUtf8(std::string_view bytes) {
  std::string text;
  for (size_t broken = FindBrokenUtf8(bytes); broken != std::string_view::npos; broken = FindBrokenUtf8(bytes)) {
    text.append(bytes.substr(0, broken)).append("\uFFFD");
    bytes.remove_prefix(broken + FirstSequence(bytes.substr(broken)).length);
  }
  text.append(bytes);
  return text;
}

void AppendUtf8(char32_t code, std::string& out) {
  std::array<utf8proc_uint8_t, 4> bytes{};
  const auto length = utf8proc_encode_char(static_cast<utf8proc_int32_t>(code), bytes.data());
  for (int i = 0; i < length; ++i) out.push_back(static_cast<char>(bytes[i]));
}

char32_t PopFront(std::string_view& text) {
  char32_t code = static_cast<uint8_t>(text[0]);
  size_t length = 1;
  if (code >= 0x80) {
    length = FirstSequence(text).length;
    code &= 0x7FU >> length;
    for (size_t i = 1; i < length; ++i) code = (code << 6U) | (static_cast<uint8_t>(text[i]) & 0x3FU);
  }
  text.remove_prefix(length);
  return code;
}

char32_t PopBack(std::string_view& text) {
  size_t start = text.size() - 1;
  while (start > 0 && IsContinuation(text[start])) --start;
  std::string_view last = text.substr(start);
  text = text.substr(0, start);
  return PopFront(last);
}

size_t CountCharacters(std::string_view text) { return text.size() - std::ranges::count_if(text, IsContinuation); }

bool IsWhitespace(char32_t code) {
  if (code < 0xA0) return code == ' ' || (code >= '\t' && code <= '\r') || code == 0x85;
  const utf8proc_category_t category = utf8proc_category(static_cast<utf8proc_int32_t>(code));
  return category == UTF8PROC_CATEGORY_ZS || category == UTF8PROC_CATEGORY_ZL || category == UTF8PROC_CATEGORY_ZP;
}

std::string ToNfc(std::string_view text) {
  std::string out;
  out.reserve(text.size());
  while (!text.empty()) {
    std::string_view composed = text.substr(0, text.size() - TrimFront(text, StartsNfcSegment).size());
    if (composed.size() == text.size()) break;
    const std::string_view rest =
        TrimFront(text.substr(composed.size()), [](char32_t code) { return !StartsNfcSegment(code); });
    if (!composed.empty()) PopBack(composed);  // What follows may join it.
    out.append(composed);
    AppendNfc(text.substr(composed.size(), text.size() - composed.size() - rest.size()), out);
    text = rest;
  }
  out.append(text);
  return out;
}

}  // namespace reins
