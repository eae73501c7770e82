#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "spec/batch.h"

namespace reins {

enum class SpecialTokens : uint8_t { kKeep, kSkip };

// A byte-level BPE tokenizer that gives the same ids as Hugging Face's `tokenizers`.
// Immutable: copies are cheap, and any number of threads may use one at once.
class Tokenizer {
 public:
  // Reads tokenizer.json, and the BOS and EOS tokens from tokenizer_config.json where there is one.
  // Throws InputError, naming the file and any part of it that is not implemented.
  static Tokenizer Load(const std::filesystem::path& folder);

  // Adds no BOS or EOS; special tokens written in the text become their ids. Throws InputError unless it is UTF-8.
  Tokens Encode(std::string_view text) const;

  // Always valid UTF-8: broken sequences become U+FFFD. Ids that the tokenizer lacks decode to nothing.
  std::string Decode(const Tokens& tokens, SpecialTokens special = SpecialTokens::kKeep) const;

  // What one token adds to the text, which may be part of a character. Empty for an id that the tokenizer lacks.
  std::string_view TokenBytes(TokenId id) const;
  bool IsSpecial(TokenId id) const;

  // One more than the highest id. A model's output layer may be wider.
  int32_t size() const;

  std::optional<TokenId> bos_id() const;
  std::optional<TokenId> eos_id() const;
  // Empty where the tokenizer has none.
  std::string_view bos_token() const { return TokenBytes(bos_id().value_or(-1)); }
  std::string_view eos_token() const { return TokenBytes(eos_id().value_or(-1)); }

 private:
  struct Parts;
  explicit Tokenizer(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace reins
