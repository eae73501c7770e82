#include "data/text/tokenizer_file.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/json.h"

namespace reins {
namespace {

constexpr size_t kMaxNesting = 32;
constexpr int64_t kMaxTokenId = 1 << 24;

// What ByteLevel means by use_regex: GPT-2's words.
constexpr const char* kGpt2Pattern = R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";

TokenId ToTokenId(const Json& id) {
  if (!id.is_number_unsigned() || id.get<uint64_t>() > kMaxTokenId) {
    throw InputError(absl::StrCat("the token id ", id.dump(), " is not a whole number from 0 to ", kMaxTokenId));
  }
  return id.get<TokenId>();
}

// Streams model.vocab and model.merges, which are nearly all of the file, into `file`, and the rest into a tree.
class Reader final : public Json::json_sax_t {
 public:
  Reader(TokenizerFile& file, Json& settings) : file_(&file), settings_(&settings) {}

  bool null() override { return Scalar(nullptr); }
  bool boolean(bool value) override { return Scalar(value); }
  bool number_integer(int64_t value) override { return Scalar(value); }
  bool number_unsigned(uint64_t value) override { return Scalar(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Scalar(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool string(std::string& value) override {
    if (table_ != Table::kMerges) return Scalar(value);
    const size_t space = value.find(' ');
    if (table_depth_ > 1) {
      file_->merges.Add(value);
    } else if (space == std::string::npos) {
      throw InputError("the merge '" + value + "' is not a pair of tokens");
    } else if (!value.starts_with("#version")) {
      file_->merges.Add(std::string_view(value).substr(0, space));
      file_->merges.Add(std::string_view(value).substr(space + 1));
    }
    return true;
  }

  bool key(std::string& name) override {
    key_ = name;
    return true;
  }

  bool start_object(size_t /*size*/) override { return Open(Json::value_t::object); }
  bool start_array(size_t /*size*/) override { return Open(Json::value_t::array); }
  bool end_object() override { return Close(); }
  bool end_array() override { return Close(); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    throw InputError(absl::StrCat("not valid JSON: ", error.what()));
  }

 private:
  enum class Table : uint8_t { kNone, kVocabulary, kMerges };

  Json& Place(Json value) {
    if (open_.empty()) return *settings_ = std::move(value);
    Json& parent = *open_.back();
    return parent.is_array() ? parent.emplace_back(std::move(value)) : parent[key_] = std::move(value);
  }

  bool Scalar(Json value) {
    if (table_ == Table::kMerges) throw InputError("the merge " + value.dump() + " is not a pair of tokens");
    if (table_ == Table::kVocabulary) {
      file_->vocabulary.Add(key_);
      file_->vocabulary_ids.push_back(ToTokenId(value));
    } else {
      Place(std::move(value));
    }
    return true;
  }

  bool Open(Json::value_t type) {
    if (table_ == Table::kNone && open_.size() == 2) {
      if (key_ == "vocab" && type == Json::value_t::object) table_ = Table::kVocabulary;
      if (key_ == "merges" && type == Json::value_t::array) table_ = Table::kMerges;
    }
    if (table_ != Table::kNone) {
      ++table_depth_;
    } else if (open_.size() < kMaxNesting) {
      open_.push_back(&Place(type));
    } else {
      throw InputError(absl::StrCat("nested more than ", kMaxNesting, " deep"));
    }
    return true;
  }

  bool Close() {
    if (table_ == Table::kNone) {
      open_.pop_back();
    } else if (file_->merges.size() % 2 != 0) {
      throw InputError(absl::StrCat("merge ", (file_->merges.size() + 1) / 2, " is not a pair of tokens"));
    } else if (--table_depth_ == 0) {
      table_ = Table::kNone;
    }
    return true;
  }

  TokenizerFile* file_;
  Json* settings_;
  std::vector<Json*> open_;
  std::string key_;
  Table table_ = Table::kNone;
  int table_depth_ = 0;
};

[[noreturn]] void Refuse(const std::string& part, const char* implemented) {
  throw InputError(absl::StrCat(part, " is not implemented; Reins reads ", implemented));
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
  return {.id = ToTokenId(token.at("id")),
          .content = token.at("content").get<std::string>(),
          .special = token.value("special", false),
          .lstrip = token.value("lstrip", false),
          .rstrip = token.value("rstrip", false),
          .single_word = token.value("single_word", false),
          .normalized = token.value("normalized", false)};
}

}  // namespace

// Truncation, padding and the post-processor are not read: Reins asks for none of them.
TokenizerFile ParseTokenizerFile(std::string_view json) {
  TokenizerFile file;
  try {
    Json settings;
    Reader reader(file, settings);
    Json::sax_parse(json, &reader);
    ReadModel(settings.at("model"), file);
    ReadNormalizer(Member(settings, "normalizer"), file);
    bool byte_level = false;
    ReadPreTokenizer(Member(settings, "pre_tokenizer"), file, byte_level);
    if (!byte_level) Refuse("a pre-tokenizer without ByteLevel", "byte-level BPE");
    const std::string decoder = TypeOf(Member(settings, "decoder"));
    if (decoder != "ByteLevel") Refuse("the decoder " + decoder, "ByteLevel");
    for (const Json& token : Member(settings, "added_tokens")) file.added_tokens.push_back(ReadAddedToken(token));
  } catch (const Json::exception& error) {
    throw InputError(absl::StrCat("not laid out as a tokenizer: ", error.what()));
  }
  return file;
}

}  // namespace reins
