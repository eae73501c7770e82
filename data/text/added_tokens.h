#pragma once

#include <absl/container/flat_hash_map.h>
#include <absl/functional/function_ref.h>

#include <bitset>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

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
  std::vector<std::optional<AddedToken>> nodes_{1};
  absl::flat_hash_map<std::pair<size_t, char>, size_t> edges_;
  std::bitset<256> first_bytes_;
};

}  // namespace reins
