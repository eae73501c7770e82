#pragma once

#include <cstdint>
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

  // The steps that all the searches of one text may take: far more than a pattern needs that is linear in the text.
  struct Allowance {
    explicit Allowance(size_t text_bytes) : steps(20'000'000 + (100 * static_cast<int64_t>(text_bytes))) {}
    int64_t steps;
  };

  // The first match at or after `from` in valid UTF-8. Throws InputError once the allowance is spent.
  std::optional<Match> Find(std::string_view text, size_t from, Allowance& allowance) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace reins
