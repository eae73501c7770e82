#pragma once

#include <absl/container/flat_hash_map.h>

#include <array>
#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "data/text/tokenizer_file.h"
#include "spec/batch.h"

namespace reins {

// Byte-level files spell each byte as a printable character. Undoes that, for valid UTF-8; false if some character
// spells no byte.
bool SpellingToBytes(std::string_view spelling, std::string& bytes);

// Byte-pair encoding of one word at a time.
class Bpe {
 public:
  // Throws InputError if a merge names a token that the vocabulary lacks.
  explicit Bpe(const TokenizerFile& file);

  // Working memory, kept between words. One for each thread.
  struct Scratch {
    struct Symbol {
      TokenId id;  // kNone once merged into the one before.
      int32_t previous;
      int32_t next;
    };
    std::vector<Symbol> symbols;
    std::vector<uint64_t> queue;  // A heap of rank << 32 | position.
  };

  // Appends the word's tokens, in n log n time. A byte with no token is the unknown token, or else is dropped.
  void Encode(std::string_view word, Scratch& scratch, Tokens& out) const;

 private:
  static constexpr TokenId kNone = -1;

  struct Merge {
    uint32_t rank;
    TokenId result;
  };

  const Merge* FindMerge(const Scratch& scratch, int32_t position) const;

  absl::flat_hash_map<std::string, TokenId> whole_words_;  // By bytes. Empty unless the file says ignore_merges.
  absl::flat_hash_map<std::pair<TokenId, TokenId>, Merge> merges_;
  std::array<TokenId, 256> byte_ids_{};
};

}  // namespace reins
