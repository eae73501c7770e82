#pragma once

#include <absl/functional/function_ref.h>

#include <optional>
#include <string_view>
#include <vector>

#include "data/text/regex.h"
#include "data/text/tokenizer_file.h"

namespace reins {

// Cuts text into the words that merges never cross.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view word)>;

  explicit PreTokenizer(const std::vector<SplitRule>& rules);

  // Words come in order, are never empty, and live only for the call.
  void Split(std::string_view text, Regex::Allowance& allowance, WordSink sink) const {
    SplitFrom(0, text, allowance, sink);
  }

 private:
  struct Stage {
    SplitRule rule;
    std::optional<Regex> regex;
  };

  void SplitFrom(size_t stage, std::string_view text, Regex::Allowance& allowance, WordSink sink) const;

  std::vector<Stage> stages_;
};

}  // namespace reins
