#include "data/text/regex.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstdlib>
#include <set>
#include <utility>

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
    const bool other_escape =
        escape && pair.size() == 2 && std::string_view("hHwWbBuvVQEXKgk123456789").find(pair[1]) != pair.npos;
    const bool set_operation = in_class && (pair == "&&" || pattern[at] == '[');
    const bool repeated_interval = !in_class && pair == "}+" && at > 0 && absl::ascii_isdigit(pattern[at - 1]);
    const bool verb = !in_class && pair == "(*";
    if (other_escape || set_operation || repeated_interval || verb) {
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

std::shared_ptr<pcre2_code> Compile(const std::string& pattern, uint32_t options, std::string_view as_written) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  options |= PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
  pcre2_code* code = pcre2_compile(AsPcre2(pattern), pattern.size(), options, &error, &offset, nullptr);
  if (code == nullptr) {
    throw InputError(absl::StrCat("the pattern ", std::string(as_written), " is bad: ", Pcre2Message(error)));
  }
  return {code, pcre2_code_free};
}

// PCRE2's own limit starts again at each place in the text, and overlooks simple repeats. So the pattern calls
// CountSteps after each repeat and group, where matching can go back. PCRE2 says where the pattern's items end.
std::string WithCallouts(const std::string& pattern, std::string_view as_written) {
  using Items = std::set<std::pair<size_t, size_t>>;
  Items items;
  const auto list = [](pcre2_callout_enumerate_block* item, void* listed) {
    static_cast<Items*>(listed)->emplace(item->pattern_position, item->next_item_length);
    return 0;
  };
  pcre2_callout_enumerate(Compile(pattern, PCRE2_AUTO_CALLOUT, as_written).get(), list, &items);
  std::string out;
  size_t copied = 0;
  for (const auto& [begin, size] : items) {
    const std::string item = pattern.substr(begin, size);
    if (item.starts_with('(') || item.find_first_of("*+?{)") == std::string::npos || begin < copied) continue;
    out.append(pattern, copied, begin + size - copied).append("(?C)");
    copied = begin + size;
  }
  return out.append(pattern, copied);
}

struct Search {
  Regex::Allowance* allowance;
  int64_t position;
};

int CountSteps(pcre2_callout_block* block, void* data) {
  constexpr int64_t kStepsOfCallout = 4;
  auto& search = *static_cast<Search*>(data);
  const auto position = static_cast<int64_t>(block->current_position);
  search.allowance->steps -= kStepsOfCallout + std::abs(position - std::exchange(search.position, position));
  return search.allowance->steps < 0 ? PCRE2_ERROR_MATCHLIMIT : 0;
}

struct MatchState {
  MatchState() {
    constexpr uint32_t kMaxHeapKib = 64 << 10;
    pcre2_set_match_limit(context.get(), UINT32_MAX);
    pcre2_set_heap_limit(context.get(), kMaxHeapKib);
  }

  std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> data{pcre2_match_data_create(1, nullptr),
                                                                           pcre2_match_data_free};
  std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context{pcre2_match_context_create(nullptr),
                                                                                    pcre2_match_context_free};
};

}  // namespace

Regex::Regex(std::string_view pattern) {
  constexpr size_t kMaxBytes = 4096;
  if (pattern.size() > kMaxBytes) throw InputError(absl::StrCat("a pattern is longer than ", kMaxBytes, " bytes"));
  code_ = Compile(WithCallouts(Translate(pattern), pattern), 0, pattern);
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);  // Where this fails, PCRE2 interprets the pattern.
}

Regex Regex::Literal(std::string_view text) {
  std::string pattern;
  for (const char byte : text) {
    pattern += absl::ascii_ispunct(byte) ? absl::StrFormat("\\x%02x", byte) : std::string(1, byte);
  }
  return Regex(pattern);
}

std::optional<Regex::Match> Regex::Find(std::string_view text, size_t from, Allowance& allowance) const {
  thread_local const MatchState state;
  Search search{.allowance = &allowance, .position = static_cast<int64_t>(from)};
  pcre2_set_callout(state.context.get(), CountSteps, &search);
  const int result = pcre2_match(code_.get(), AsPcre2(text), text.size(), from, PCRE2_NO_UTF_CHECK, state.data.get(),
                                 state.context.get());
  if (result == PCRE2_ERROR_NOMATCH) return std::nullopt;
  if (result < 0) throw InputError("the tokenizer's pattern cannot split this text: " + Pcre2Message(result));
  const PCRE2_SIZE* bounds = pcre2_get_ovector_pointer(state.data.get());
  return Match{.begin = bounds[0], .end = bounds[1]};
}

}  // namespace reins
