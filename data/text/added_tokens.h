#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <bitset>
#include <cstdint>
#include <string_view>
#include <utility>

#include "data/text/tokenizer_file.h"
#include "spec/batch.h"

namespace reins {

// Finds added tokens in text: the leftmost first, and of those the longest.
class AddedTokenFinder {
 public:
  void Add(AddedToken token);

  // In order, appends each token found to `out`, and hands the text between tokens, never empty, to `encode`.
  void Split(std::string_view text, Tokens& out, absl::FunctionRef<void(std::string_view)> encode) const;

 private:
  const AddedToken* LongestPrefix(std::string_view text) const;

  // A trie, with node 0 as its root.
  absl::flat_hash_map<std::pair<uint32_t, char>, uint32_t> edges_;
  absl::flat_hash_map<uint32_t, AddedToken> tokens_;  // By the node where each ends.
  std::bitset<256> first_bytes_;
};

}  // namespace reins
