#include "workers/stop_rule.h"

#include <algorithm>

namespace reins {
namespace {

// The text of the last token, after enough of the text before it to hold the start of a string of `length` bytes.
std::string RecentText(const Tokens& tokens, size_t length, const TokenText& token_text) {
  auto first = tokens.end() - 1;
  for (size_t before = 0; first != tokens.begin() && before + 1 < length;) before += token_text(*--first).size();
  std::string text;
  for (; first != tokens.end(); ++first) text += token_text(*first);
  return text;
}

bool EndsAtAny(const std::vector<std::string>& stop_strings, const Tokens& tokens, const TokenText& token_text) {
  if (stop_strings.empty()) return false;
  const size_t longest = std::ranges::max_element(stop_strings, {}, &std::string::size)->size();
  const std::string text = RecentText(tokens, longest, token_text);
  return std::ranges::any_of(
      stop_strings, [&](const std::string& stop) { return !stop.empty() && text.find(stop) != std::string::npos; });
}

}  // namespace

StopRule MakeStopRule(Tokens stop_tokens, std::vector<std::string> stop_strings, TokenText token_text) {
  return [stop_tokens = std::move(stop_tokens), stop_strings = std::move(stop_strings),
          token_text = std::move(token_text)](const GroupRequest& request, int index,
                                              const Tokens& tokens) -> std::optional<StopReason> {
    if (!request.synthetic_lengths.empty()) {
      if (std::ssize(tokens) < request.synthetic_lengths.at(index)) return std::nullopt;
      return StopReason::kStopToken;
    }
    if (std::ranges::find(stop_tokens, tokens.back()) != stop_tokens.end()) return StopReason::kStopToken;
    if (EndsAtAny(stop_strings, tokens, token_text) || EndsAtAny(request.stop_strings, tokens, token_text)) {
      return StopReason::kStopString;
    }
    return std::nullopt;
  };
}

}  // namespace reins
