#include "data/text/tokenizer_file.h"

#include <absl/strings/str_cat.h>
#include <simdjson.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

namespace ondemand = simdjson::ondemand;

constexpr uint64_t kMaxTokenId = 1U << 22U;  // And the most tokens, and the most merges.
// Each is looked for at every byte of the text, in a tree that has a node for each of their bytes.
constexpr size_t kMaxAddedTokenBytes = 256;
constexpr size_t kMaxAddedMib = 4;
constexpr size_t kMaxStages = 32;  // Each is a compiled pattern, and a level of recursion.

// What ByteLevel means by use_regex: GPT-2's words.
constexpr const char* kGpt2Pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

std::string Excerpt(std::string_view text) {
  constexpr size_t kLongest = 100;
  return ReplaceBrokenUtf8(text.substr(0, kLongest));
}

[[noreturn]] void RefuseId(std::string_view id) {
  throw InputError(absl::StrCat("the token id ", Excerpt(id), " is not a whole number from 0 to ", kMaxTokenId));
}

[[noreturn]] void RefuseMerge(const TokenizerFile& file) {
  throw InputError(absl::StrCat("merge ", (file.merges.size() / 2) + 1, " is not a pair of tokens"));
}

void ReadVocabulary(ondemand::object vocabulary, TokenizerFile& file) {
  for (ondemand::field entry : vocabulary) {
    if (file.vocabulary.size() > kMaxTokenId) throw InputError(absl::StrCat("more than ", kMaxTokenId, " tokens"));
    file.vocabulary.Add(entry.unescaped_key());
    const std::string_view written = entry.value().raw_json_token();
    uint64_t id = 0;
    if (entry.value().get(id) != simdjson::SUCCESS || id > kMaxTokenId) RefuseId(written);
    file.vocabulary_ids.push_back(static_cast<TokenId>(id));
  }
}

// Each is ["a", "b"], or in older files "a b".
void ReadMerges(ondemand::array merges, TokenizerFile& file) {
  for (ondemand::value merge : merges) {
    if (file.merges.size() / 2 > kMaxTokenId) throw InputError(absl::StrCat("more than ", kMaxTokenId, " merges"));
    std::array<std::string_view, 2> pair;
    size_t count = 0;
    if (const ondemand::json_type type = merge.type(); type == ondemand::json_type::array) {
      for (ondemand::value token : merge.get_array()) {
        if (count == pair.size() || token.get(pair[count]) != simdjson::SUCCESS) RefuseMerge(file);
        ++count;
      }
    } else if (type == ondemand::json_type::string) {
      const std::string_view text = merge.get_string();
      if (text.starts_with("#version")) continue;
      if (const size_t space = text.find(' '); space != std::string_view::npos) {
        pair = {text.substr(0, space), text.substr(space + 1)};
        count = pair.size();
      }
    }
    if (count != pair.size()) RefuseMerge(file);
    for (const std::string_view token : pair) file.merges.Add(token);
  }
}

// Streams model.vocab and model.merges, which are nearly all of the file, into `file`. Returns the text without them.
std::string TakeTables(const std::string& json, TokenizerFile& file) {
  ondemand::parser parser;
  ondemand::document document = parser.iterate(json.data(), json.size(), json.capacity());
  std::string rest;
  const char* copied = json.data();
  for (ondemand::field part : document.get_object()) {
    if (part.unescaped_key().value() != "model" || part.value().type() != ondemand::json_type::object) continue;
    for (ondemand::field setting : part.value().get_object()) {
      const std::string_view name = setting.unescaped_key();
      ondemand::value& value = setting.value();
      const char* start = value.raw_json_token().data();
      if (name == "vocab" && value.type() == ondemand::json_type::object) {
        ReadVocabulary(value.get_object(), file);
      } else if (name == "merges" && value.type() == ondemand::json_type::array) {
        ReadMerges(value.get_array(), file);
      } else {
        continue;
      }
      rest.append(copied, start).append("null");
      copied = document.current_location();
    }
  }
  return rest.append(copied, json.data() + json.size());
}

Json ReadSettings(std::string json, TokenizerFile& file) {
  json.reserve(json.size() + simdjson::SIMDJSON_PADDING);
  try {
    return ParseJson(TakeTables(json, file), "the file, its vocab and merges aside,");
  } catch (const simdjson::simdjson_error& error) {
    ParseJson(json, "the file");  // Which says where the fault is.
    throw InputError(absl::StrCat("not laid out as a tokenizer: ", error.what()));
  }
}

[[noreturn]] void Refuse(const std::string& part, const char* implemented) {
  throw InputError(absl::StrCat(Excerpt(part), " is not implemented; Reins reads ", implemented));
}

Json Member(const Json& object, const char* key) { return object.value(key, Json()); }
std::string TypeOf(const Json& part) { return part.is_null() ? "null" : part.at("type").get<std::string>(); }

void ReadModel(const Json& model, TokenizerFile& file) {
  const std::string type = model.value("type", "BPE");
  if (type != "BPE") Refuse("the model " + type, "byte-level BPE");
  for (const char* key : {"byte_fallback", "dropout", "continuing_subword_prefix", "end_of_word_suffix", "fuse_unk"}) {
    const Json value = Member(model, key);
    const bool off = value.is_null() || value == false || value == 0 || value == Json("");
    if (!off) Refuse(absl::StrCat("model.", key, " = ", value.dump()), "plain byte-level BPE");
  }
  if (file.vocabulary.size() == 0) throw InputError("model.vocab is missing or empty");
  file.ignore_merges = Member(model, "ignore_merges") == true;
  if (const Json unknown = Member(model, "unk_token"); !unknown.is_null()) {
    file.unknown_token = unknown.get<std::string>();
  }
}

void ReadNormalizer(const Json& normalizer, TokenizerFile& file) {
  const std::string type = TypeOf(normalizer);
  if (type == "Sequence") {
    for (const Json& part : normalizer.at("normalizers")) ReadNormalizer(part, file);
  } else if (type == "NFC") {
    file.nfc = true;
  } else if (type != "null") {
    Refuse("the normalizer " + type, "NFC and Sequence");
  }
}

SplitRule ReadSplit(const Json& split) {
  const Json& pattern = split.at("pattern");
  SplitRule rule{.literal = pattern.contains("String")};
  rule.pattern = pattern.at(rule.literal ? "String" : "Regex").get<std::string>();
  const auto behavior = split.at("behavior").get<std::string>();
  if (behavior == "Removed") {
    rule.keep_matches = split.value("invert", false);
    rule.keep_gaps = !rule.keep_matches;
  } else if (behavior != "Isolated") {
    Refuse("the Split behavior " + behavior, "Isolated and Removed");
  }
  return rule;
}

void ReadPreTokenizer(const Json& stage, TokenizerFile& file, bool& byte_level) {
  const std::string type = TypeOf(stage);
  // Later stages would see the byte-level alphabet in place of the text.
  if (byte_level) Refuse("the pre-tokenizer " + type + " after ByteLevel", "pipelines that end in ByteLevel");
  if (file.split_rules.size() == kMaxStages) {
    throw InputError(absl::StrCat("the pre-tokenizer has more than ", kMaxStages, " stages"));
  }
  if (type == "Sequence") {
    for (const Json& part : stage.at("pretokenizers")) ReadPreTokenizer(part, file, byte_level);
  } else if (type == "Split") {
    file.split_rules.push_back(ReadSplit(stage));
  } else if (type == "Digits") {
    file.split_rules.push_back({.pattern = stage.value("individual_digits", false) ? "\\p{N}" : "\\p{N}+"});
  } else if (type == "ByteLevel") {
    byte_level = true;
    file.split_rules.push_back({.pattern = stage.value("use_regex", true) ? kGpt2Pattern : "",
                                .add_prefix_space = stage.value("add_prefix_space", true)});
  } else {
    Refuse("the pre-tokenizer " + type, "ByteLevel, Split, Digits and Sequence");
  }
}

AddedToken ReadAddedToken(const Json& token) {
  const Json& id = token.at("id");
  if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) RefuseId(id.dump());
  return {.id = id.get<TokenId>(),
          .content = token.at("content").get<std::string>(),
          .special = token.value("special", false),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false),
          .single_word = token.value("single_word", false),
          .normalized = token.value("normalized", false)};
}

void ReadAddedTokens(const Json& tokens, TokenizerFile& file) {
  size_t bytes = 0;
  for (const Json& token : tokens) {
    const AddedToken& added = file.added_tokens.emplace_back(ReadAddedToken(token));
    if (added.content.size() > kMaxAddedTokenBytes) {
      throw InputError(absl::StrCat("the added token ", added.id, " is longer than ", kMaxAddedTokenBytes, " bytes"));
    }
    bytes += added.content.size();
  }
  if (bytes > kMaxAddedMib << 20U) throw InputError(absl::StrCat("the added tokens exceed ", kMaxAddedMib, " MiB"));
}

}  // namespace

// Truncation, padding and the post-processor are not read: Reins asks for none of them.
TokenizerFile ParseTokenizerFile(std::string json) {
  TokenizerFile file;
  const Json settings = ReadSettings(std::move(json), file);
  try {
    ReadModel(settings.at("model"), file);
    ReadNormalizer(Member(settings, "normalizer"), file);
    bool byte_level = false;
    ReadPreTokenizer(Member(settings, "pre_tokenizer"), file, byte_level);
    if (!byte_level) Refuse("a pre-tokenizer without ByteLevel", "byte-level BPE");
    const std::string decoder = TypeOf(Member(settings, "decoder"));
    if (decoder != "ByteLevel") Refuse("the decoder " + decoder, "ByteLevel");
    ReadAddedTokens(Member(settings, "added_tokens"), file);
  } catch (const Json::exception& error) {
    throw InputError(absl::StrCat("not laid out as a tokenizer: ", error.what()));
  }
  return file;
}

}  // namespace reins
