#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "spec/batch.h"

namespace reins {

struct AddedToken {
  TokenId id = 0;
  std::string content;
  bool special = false;
  bool lstrip = false;       // Takes the whitespace before it.
  bool rstrip = false;       // Takes the whitespace after it.
  bool single_word = false;  // Does not match inside a word.
  bool normalized = false;   // Is looked for after normalization.
};

// One stage of the pre-tokenizer, which cuts each piece of the stage before.
struct SplitRule {
  std::string pattern;  // Empty cuts nothing.
  bool literal = false;
  bool keep_matches = true;
  bool keep_gaps = true;
  bool add_prefix_space = false;
};

// Strings laid end to end, since a vocabulary has too many to allocate one by one. Under 4 GiB in all.
class StringList {
 public:
  void Add(std::string_view text) {
    bytes_.append(text);
    bounds_.push_back(static_cast<uint32_t>(bytes_.size()));
  }
  size_t size() const { return bounds_.size() - 1; }
  std::string_view operator[](size_t index) const {
    return std::string_view(bytes_).substr(bounds_[index], bounds_[index + 1] - bounds_[index]);
  }

 private:
  std::string bytes_;
  std::vector<uint32_t> bounds_{0};
};

// What a tokenizer.json says. Tokens are spelled as in the file, in the byte-level alphabet.
struct TokenizerFile {
  std::vector<AddedToken> added_tokens;
  bool nfc = false;
  std::vector<SplitRule> split_rules;
  StringList vocabulary;
  std::vector<TokenId> vocabulary_ids;
  StringList merges;  // Left, right, left, right, ... by rank.
  bool ignore_merges = false;
  std::optional<std::string> unknown_token;
};

// Throws InputError for a damaged file, and for any part that is not implemented, by name.
TokenizerFile ParseTokenizerFile(std::string json);

}  // namespace reins
