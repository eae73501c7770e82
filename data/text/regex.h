#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

struct pcre2_real_code_8;

namespace reins {

// A regular expression in the dialect of tokenizer.json, which is Oniguruma's, run by PCRE2. Thread-safe.
class Regex {
 public:
  // Throws InputError for a bad pattern, and for one that the two engines would read differently.
  explicit Regex(std::string_view pattern);
  static Regex Literal(std::string_view text);

  struct Match {
    size_t begin;
    size_t end;
  };

  // The first match at or after `from` in valid UTF-8. Throws InputError if the pattern backtracks without bound.
  std::optional<Match> Find(std::string_view text, size_t from = 0) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace reins
