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

}  // namespace

StopRule MakeStopRule(Tokens stop_tokens, std::vector<std::string> stop_strings, TokenText token_text) {
  size_t longest = 0;
  for (const std::string& stop : stop_strings) longest = std::max(longest, stop.size());

  return [stop_tokens = std::move(stop_tokens), stop_strings = std::move(stop_strings), longest,
          token_text = std::move(token_text)](const GroupRequest& request, int index,
                                              const Tokens& tokens) -> std::optional<StopReason> {
    if (!request.synthetic_lengths.empty()) {
      if (std::ssize(tokens) < request.synthetic_lengths.at(index)) return std::nullopt;
      return StopReason::kStopToken;
    }
    if (std::ranges::find(stop_tokens, tokens.back()) != stop_tokens.end()) return StopReason::kStopToken;
    if (stop_strings.empty()) return std::nullopt;
    const std::string text = RecentText(tokens, longest, token_text);
    const auto in_text = [&](const std::string& stop) { return text.find(stop) != std::string::npos; };
    if (std::ranges::any_of(stop_strings, in_text)) return StopReason::kStopString;
    return std::nullopt;
  };
}

}  // namespace reins
