#pragma once

// Multiple choice, as NeMo RL and OpenAI's simple-evals read it. Published scores depend on the exact rules.

#include <optional>
#include <string>
#include <string_view>

namespace reins {

// Without the Markdown and LaTeX that models put around a letter.
std::string WithoutMarkup(std::string_view text);

// The letter, A to Z in either case, after the first "Answer:" that has one on its line.
std::optional<std::string> FindEnglishChoice(std::string_view reply);

// The same for A to D, after that word in any language of the MMMLU benchmark.
// Arabic, Bengali and full-width letters become Latin.
std::optional<std::string> FindMultilingualChoice(std::string_view reply);

}  // namespace reins
