#include "data/prompt_format.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"

namespace reins {
namespace {

[[noreturn]] void Fail(std::string_view text, size_t at, const std::string& name) {
  throw InputError(absl::StrCat(name, ":", 1 + std::ranges::count(text.substr(0, at), '\n'),
                                ": write {} once, where the question goes, and double every other brace, as in "
                                "\\boxed{{}}"));
}

}  // namespace

PromptFormat::PromptFormat(std::string_view text, const std::string& name) : pieces_(1) {
  bool only_numbered = true;
  for (size_t at = 0; at < text.size();) {
    const std::string_view rest = text.substr(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      pieces_.back() += rest.front();
      at += 2;
    } else if (rest.starts_with("{0}") || rest.starts_with("{}")) {
      // Only {0} may come again. A second {} is most often the one in \boxed{}.
      only_numbered = only_numbered && rest.starts_with("{0}");
      if (pieces_.size() > 1 && !only_numbered) Fail(text, at, name);
      pieces_.emplace_back();
      at += rest.find('}') + 1;
    } else if (rest.front() == '{' || rest.front() == '}') {
      Fail(text, at, name);
    } else {
      pieces_.back() += rest.front();
      ++at;
    }
  }
  if (pieces_.size() == 1) throw InputError(name + " has no {}, so the model would never see the question");
}

std::string PromptFormat::Apply(std::string_view question) const {
  std::string text = pieces_.front();
  for (size_t i = 1; i < pieces_.size(); ++i) text.append(question).append(pieces_[i]);
  return text;
}

}  // namespace reins
