#include "data/text/tokenizer.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>
#include <vector>

#include "base/error.h"
#include "base/files.h"
#include "base/parse_json.h"
#include "base/pulse.h"
#include "data/text/added_tokens.h"
#include "data/text/bpe.h"
#include "data/text/pre_tokenizer.h"
#include "data/text/tokenizer_config.h"
#include "data/text/tokenizer_file.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

constexpr size_t kMaxTextBytes = size_t{1} << 30U;  // Positions in a word are 32-bit.

// What each id decodes to.
struct TokenTable {
  struct Entry {
    uint32_t place = 0;  // In `bytes`, whose first string is empty.
    bool special = false;
  };
  StringList bytes;
  std::vector<Entry> entries;
};

TokenTable ListTokens(const TokenizerFile& file) {
  TokenTable table;
  table.bytes.Add("");
  table.entries.resize(std::ranges::max(file.vocabulary_ids) + 1);
  std::string bytes;
  const auto set = [&](TokenId id, std::string_view spelling, bool special) {
    if (std::cmp_greater_equal(id, table.entries.size())) table.entries.resize(id + 1);
    table.entries[id] = {.place = static_cast<uint32_t>(table.bytes.size()), .special = special};
    table.bytes.Add(SpellingToBytes(spelling, bytes) ? bytes : spelling);
  };
  for (size_t i = 0; i < file.vocabulary.size(); ++i) set(file.vocabulary_ids[i], file.vocabulary[i], false);
  for (const AddedToken& token : file.added_tokens) set(token.id, token.content, token.special);
  return table;
}

std::optional<TokenId> FindNamedToken(const TokenizerFile& file, const std::map<std::string, std::string>& named,
                                      const std::string& name) {
  const auto content = named.find(name);
  if (content == named.end() || content->second.empty()) return std::nullopt;
  for (const AddedToken& token : file.added_tokens) {
    if (token.content == content->second) return token.id;
  }
  for (size_t i = 0; i < file.vocabulary.size(); ++i) {
    if (file.vocabulary[i] == content->second) return file.vocabulary_ids[i];
  }
  throw InputError(absl::StrCat("has no token ", content->second, ", which tokenizer_config.json names as ", name));
}

}  // namespace

struct Tokenizer::Parts {
  bool nfc;
  PreTokenizer pre_tokenizer;
  Bpe bpe;
  TokenTable tokens;
  std::optional<TokenId> bos;
  std::optional<TokenId> eos;
  AddedTokenFinder added_to_raw_text;
  AddedTokenFinder added_to_normalized_text;
};

Tokenizer Tokenizer::Load(const std::filesystem::path& folder) {
  const std::filesystem::path path = folder / "tokenizer.json";
  if (std::filesystem::is_directory(folder) && !std::filesystem::exists(path)) {
    throw InputError(folder.string() + " has no tokenizer.json; Transformers' tokenizer.save_pretrained writes one");
  }
  std::string json = ReadText(path, kMostJsonBytes);
  const std::map<std::string, std::string> named = ReadNamedTokens(folder);
  try {
    TokenizerFile file = ParseTokenizerFile(std::move(json));
    for (AddedToken& token : file.added_tokens) {
      if (token.normalized && file.nfc) token.content = ToNfc(token.content);
    }
    auto parts = std::make_shared<Parts>(Parts{.nfc = file.nfc,
                                               .pre_tokenizer = PreTokenizer(file.split_rules),
                                               .bpe = Bpe(file),
                                               .tokens = ListTokens(file),
                                               .bos = FindNamedToken(file, named, "bos_token"),
                                               .eos = FindNamedToken(file, named, "eos_token")});
    for (AddedToken& token : file.added_tokens) {
      AddedTokenFinder& finder = token.normalized ? parts->added_to_normalized_text : parts->added_to_raw_text;
      finder.Add(std::move(token));
    }
    return Tokenizer(std::move(parts));
  } catch (const InputError& error) {
    throw InputError(absl::StrCat(path.string(), ": ", error.what()));
  }
}

Tokens Tokenizer::Encode(std::string_view text) const {
  Pulse();
  if (text.size() > kMaxTextBytes) throw InputError("the text is over 1 GiB, too long to tokenize in one piece");
  if (const size_t broken = FindBrokenUtf8(text); broken != std::string_view::npos) {
    throw InputError(absl::StrCat("the text is not UTF-8 at byte ", broken + 1, "; save it as UTF-8"));
  }
  Tokens out;
  Bpe::Scratch scratch;
  Regex::Allowance allowance(text.size());
  const auto encode_word = [&](std::string_view word) { parts_->bpe.Encode(word, scratch, out); };
  const auto encode_normalized = [&](std::string_view piece) {
    parts_->pre_tokenizer.Split(piece, allowance, encode_word);
  };
  parts_->added_to_raw_text.Split(text, out, [&](std::string_view piece) {
    const std::string composed = parts_->nfc ? ToNfc(piece) : "";
    parts_->added_to_normalized_text.Split(parts_->nfc ? composed : piece, out, encode_normalized);
  });
  return out;
}

std::string Tokenizer::Decode(const Tokens& tokens, SpecialTokens special) const {
  std::string bytes;
  for (const TokenId id : tokens) {
    if (special == SpecialTokens::kKeep || !IsSpecial(id)) bytes.append(TokenBytes(id));
  }
  return ReplaceBrokenUtf8(bytes);
}

std::string_view Tokenizer::TokenBytes(TokenId id) const {
  return id >= 0 && id < size() ? parts_->tokens.bytes[parts_->tokens.entries[id].place] : std::string_view();
}

bool Tokenizer::IsSpecial(TokenId id) const { return id >= 0 && id < size() && parts_->tokens.entries[id].special; }
int32_t Tokenizer::size() const { return static_cast<int32_t>(parts_->tokens.entries.size()); }
std::optional<TokenId> Tokenizer::bos_id() const { return parts_->bos; }
std::optional<TokenId> Tokenizer::eos_id() const { return parts_->eos; }

}  // namespace reins
