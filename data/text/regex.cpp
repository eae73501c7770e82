#include "data/text/regex.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "base/error.h"

namespace reins {
namespace {

std::string Pcre2Message(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  const int length = pcre2_get_error_message(error, message.data(), message.size());
  return {message.begin(), message.begin() + std::max(length, 0)};
}

PCRE2_SPTR AsPcre2(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string Translate(std::string_view pattern) {
  std::string out;
  bool in_class = false;
  for (size_t at = 0; at < pattern.size();) {
    const std::string_view pair = pattern.substr(at, 2);
    const bool escape = pattern[at] == '\\';
    const bool other_escape = escape && pair.size() == 2 && std::string_view("hHwWbBuvV").find(pair[1]) != pair.npos;
    const bool set_operation = in_class && (pair == "&&" || pattern[at] == '[');
    const bool repeated_interval = !in_class && pair == "}+" && at > 0 && absl::ascii_isdigit(pattern[at - 1]);
    if (other_escape || set_operation || repeated_interval) {
      throw InputError(absl::StrCat("'", std::string(pair), "' in a pattern is not implemented"));
    }
    // PCRE2's own \s also takes U+180E.
    if (pair == "\\s" || pair == "\\S") {
      out += pair == "\\s" ? "\\p{White_Space}" : "\\P{White_Space}";
    } else {
      out += pattern.substr(at, escape ? 2 : 1);
    }
    if (pattern[at] == '[' || pattern[at] == ']') in_class = pattern[at] == '[';
    at += escape ? 2 : 1;
  }
  return out;
}

struct MatchState {
  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{pcre2_match_data_create(1, nullptr),
                                                                           pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{pcre2_match_context_create(nullptr),
                                                                                    pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string_view pattern) {
  const std::string translated = Translate(pattern);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(
      pcre2_compile(AsPcre2(translated), translated.size(),
                    PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error, &offset, nullptr),
      pcre2_code_free);
  if (!code_) throw InputError(absl::StrCat("the pattern ", std::string(pattern), " is bad: ", Pcre2Message(error)));
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets the pattern.
}

Regex Regex::Literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    pattern += absl::ascii_ispunct(byte) ? absl::StrFormat("\\x%02x", byte) : std::string(1, byte);
  }
  return Regex(pattern);
}

std::optional<Regex::Match> Regex::Find(std::string_view text, size_t from) const {
  thread_local const MatchState state;
  // PCRE2's default limit, plus room to step back over the whole text a few times.
  pcre2_set_match_limit(state.context.get(), std::min<uint64_t>(10'000'000 + (8 * text.size()), UINT32_MAX));
  const int result = pcre2_match(code_.get(), AsPcre2(text), text.size(), from, PCRE2_NO_UTF_CHECK, state.data.get(),
                                 state.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) throw InputError("the tokenizer's pattern cannot split this text: " + Pcre2Message(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(state.data.get());
  return Match{.begin = bounds[0], .end = bounds[1]};
}

}  // namespace reins
