#include "data/files/json_text.h"

#include <absl/strings/str_cat.h>

#include <cstring>
#include <nlohmann/json.hpp>

namespace reins {
namespace {

bool IsPlain(char c) { return static_cast<unsigned char>(c) >= ' ' && c != '"' && c != '\\'; }

bool AreEightPlain(const char* bytes) {
  constexpr uint64_t kEach = 0x0101010101010101;
  uint64_t word = 0;
  std::memcpy(&word, bytes, sizeof(word));
  const auto below = [](uint64_t x, uint64_t bound) { return (x - (kEach * bound)) & ~x & (kEach << 7U); };
  return (below(word, ' ') | below(word ^ (kEach * '"'), 1) | below(word ^ (kEach * '\\'), 1)) == 0;
}

void AppendString(std::string_view text, std::string& out) {
  constexpr std::string_view kShortened = "\\\n\"\t\r\b\f";
  constexpr std::string_view kLetters = "\\n\"trbf";
  out += '"';
  for (size_t start = 0, at = 0;; start = ++at) {
    while (at + 8 <= text.size() && AreEightPlain(&text[at])) at += 8;
    while (at < text.size() && IsPlain(text[at])) ++at;
    out.append(text.data() + start, at - start);
    if (at == text.size()) break;
    out += '\\';
    if (const size_t letter = kShortened.find(text[at]); letter != std::string_view::npos) {
      out += kLetters[letter];
    } else {
      absl::StrAppend(&out, "u", absl::Hex(text[at], absl::kZeroPad4));
    }
  }
  out += '"';
}

void Append(const Json& value, std::string& out) {
  if (value.is_string()) {
    AppendString(value.get_ref<const std::string&>(), out);
  } else if (value.is_structured()) {
    out += value.is_object() ? '{' : '[';
    for (auto item = value.begin(); item != value.end(); ++item) {
      if (item != value.begin()) out += ',';
      if (value.is_object()) {
        AppendString(item.key(), out);
        out += ':';
      }
      Append(*item, out);
    }
    out += value.is_object() ? '}' : ']';
  } else if (value.type() == Json::value_t::number_integer) {
    absl::StrAppend(&out, value.get<int64_t>());
  } else {
    out += value.is_null() || value.is_binary() ? "null" : value.dump();
  }
}

}  // namespace

std::string JsonText(const Json& value) {
  constexpr size_t kUsualSize = 500;
  std::string text;
  text.reserve(kUsualSize);
  Append(value, text);
  return text;
}

}  // namespace reins
