#include "data/text/pre_tokenizer.h"

#include <string>

#include "data/text/unicode.h"

namespace reins {

PreTokenizer::PreTokenizer(const std::vector<SplitRule>& rules) {
  for (const SplitRule& rule : rules) {
    Stage& stage = stages_.emplace_back(Stage{.rule = rule});
    if (!rule.pattern.empty()) stage.regex = rule.literal ? Regex::Literal(rule.pattern) : Regex(rule.pattern);
  }
}

void PreTokenizer::SplitFrom(size_t stage, std::string_view text, Regex::Allowance& allowance, WordSink sink) const {
  if (text.empty()) return;
  if (stage == stages_.size()) {
    sink(text);
    return;
  }
  const auto& [rule, regex] = stages_[stage];
  std::string prefixed;
  if (rule.add_prefix_space && text.front() != ' ') text = prefixed.append(" ").append(text);

  size_t done = 0;
  for (std::string_view rest = text; regex && !rest.empty();) {
    const std::optional<Regex::Match> match = regex->Find(text, text.size() - rest.size(), allowance);
    if (!match) break;
    if (rule.keep_gaps) SplitFrom(stage + 1, text.substr(done, match->begin - done), allowance, sink);
    if (rule.keep_matches) SplitFrom(stage + 1, text.substr(match->begin, match->end - match->begin), allowance, sink);
    done = match->end;
    rest = text.substr(done);
    if (match->begin == match->end && !rest.empty()) PopFront(rest);
  }
  if (rule.keep_gaps) SplitFrom(stage + 1, text.substr(done), allowance, sink);
}

}  // namespace reins
