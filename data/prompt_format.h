#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reins {

// The content of a prompt_file: a Python format string that takes one argument, the question.
class PromptFormat {
 public:
  // Leaves the question as it is.
  PromptFormat() = default;

  // `{}` or `{0}` takes the question, and `{{` and `}}` are braces. Any other field, or none, throws InputError
  // with `name` and the line.
  PromptFormat(std::string_view text, const std::string& name);

  std::string Apply(std::string_view question) const;

 private:
  std::vector<std::string> pieces_{"", ""};  // The question goes between each two.
};

}  // namespace reins
