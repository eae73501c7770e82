#include "spec/config/scalars.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_split.h>

#include <charconv>
#include <nlohmann/json.hpp>
#include <regex>

#include "base/error.h"

namespace reins::config {
namespace {

// std::regex recurses for each character, and no number is this long.
bool Matches(const std::string& word, const std::regex& pattern) {
  constexpr size_t kLongestNumber = 100;
  return word.size() <= kLongestNumber && std::regex_match(word, pattern);
}

std::string WithoutSignAndUnderscores(std::string word) {
  std::erase(word, '_');
  return word.starts_with('+') || word.starts_with('-') ? word.substr(1) : word;
}

// Also reads base 60, as in 1:30.5.
double Float(const std::string& word) {
  double value = 0;
  for (const absl::string_view digit : absl::StrSplit(WithoutSignAndUnderscores(word), ':')) {
    double part = 0;
    REINS_CHECK(absl::SimpleAtod(digit, &part));
    value = (value * 60) + part;
  }
  return word.starts_with('-') ? -value : value;
}

// One that does not fit 64 bits stays text, which a setting that needs a number then rejects.
Json Integer(const std::string& word, size_t prefix_length, int base) {
  const std::string digits = (word.starts_with('-') ? "-" : "") + WithoutSignAndUnderscores(word).substr(prefix_length);
  int64_t value = 0;
  const std::errc error = std::from_chars(digits.data(), digits.data() + digits.size(), value, base).ec;
  return error == std::errc() ? Json(value) : Json(word);
}

}  // namespace

Json YamlScalar(const std::string& word) {
  static const std::regex null("|~|null|Null|NULL");
  static const std::regex yes("true|True|TRUE|yes|Yes|YES|on|On|ON");
  static const std::regex no("false|False|FALSE|no|No|NO|off|Off|OFF");
  static const std::regex decimal("[-+]?(0|[1-9][0-9_]*)");
  static const std::regex octal("[-+]?0[0-7_]+");
  static const std::regex binary("[-+]?0b[01_]+");
  static const std::regex hexadecimal("[-+]?0x[0-9a-fA-F_]+");
  static const std::regex base_sixty("[-+]?[1-9][0-9_]{0,5}(:[0-5]?[0-9]){1,5}");
  static const std::regex real(
      R"([-+]?[0-9][0-9_]*\.[0-9_]*([eE][-+][0-9]+)?|[-+]?[0-9](_?[0-9])*(\.[0-9_]*)?[eE][-+]?[0-9]+)"
      R"(|\.[0-9][0-9_]*([eE][-+][0-9]+)?|[-+]?[0-9][0-9_]*(:[0-5]?[0-9])+\.[0-9_]*)");
  static const std::regex not_finite(R"([-+]?\.(inf|Inf|INF)|\.(nan|NaN|NAN))");

  if (Matches(word, null)) return nullptr;
  if (Matches(word, yes)) return true;
  if (Matches(word, no)) return false;
  if (Matches(word, decimal)) return Integer(word, 0, 10);
  if (Matches(word, octal)) return Integer(word, 0, 8);
  if (Matches(word, binary)) return Integer(word, 2, 2);
  if (Matches(word, hexadecimal)) return Integer(word, 2, 16);
  if (Matches(word, base_sixty)) return static_cast<int64_t>(Float(word));
  if (Matches(word, real)) return Float(word);
  if (Matches(word, not_finite)) return Float(std::string(word).erase(word.find('.'), 1));
  return word;
}

Json ArgumentScalar(const std::string& word) {
  static const std::regex integer("[-+]?(0|[1-9](_?[0-9])*)");
  static const std::regex real(
      R"([-+]?(((0|[1-9](_?[0-9])*)(\.([0-9](_?[0-9])*)?)?|\.[0-9](_?[0-9])*)(e[-+]?[0-9](_?[0-9])*)?|inf|nan))");

  const std::string lower = absl::AsciiStrToLower(word);
  if (lower == "null") return nullptr;
  if (lower == "true" || lower == "false") return lower == "true";
  if (Matches(lower, integer)) return Integer(word, 0, 10);
  if (Matches(lower, real)) return Float(word);
  return word;
}

Json NumberIfSpelled(const Json& value) {
  if (!value.is_string()) return value;
  const Json typed = ArgumentScalar(value.get<std::string>());
  return typed.is_number() ? typed : value;
}

}  // namespace reins::config
