#include "tests/fuzz/targets.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <array>
#include <cstdint>
#include <nlohmann/json.hpp>
#include <vector>

#include "algorithms/checks/evaluator.h"
#include "base/error.h"
#include "base/parse_json.h"
#include "base/safetensors.h"
#include "data/text/chat_template.h"
#include "data/text/jinja/evaluator.h"
#include "data/text/jinja/parser.h"
#include "data/text/tokenizer.h"
#include "data/text/unicode.h"
#include "environments/math/choices.h"
#include "environments/math/dapo.h"
#include "environments/math/jaccard.h"
#include "environments/math/verify.h"
#include "spec/config/recipe.h"
#include "spec/config/yaml.h"
#include "tests/support/files.h"

namespace reins::fuzz {
namespace {

// Those that the input lacks are empty.
template <size_t kCount>
std::array<std::string, kCount> Parts(std::string_view input) {
  constexpr std::string_view kSeparator = "\n%%%%\n";
  std::array<std::string, kCount> parts;
  for (std::string& part : parts) {
    part = input.substr(0, &part == &parts.back() ? input.size() : input.find(kSeparator));
    input.remove_prefix(std::min(input.size(), part.size() + kSeparator.size()));
  }
  return parts;
}

bool IsUtf8(std::string_view bytes) { return FindBrokenUtf8(bytes) == std::string_view::npos; }

// A template, and perhaps its variables. With a small allowance of work, a slow input is one that hides its work.
void Template(std::string_view input) {
  static const jinja::Value kChat = jinja::Value::FromJson(Json::parse(R"({
    "messages": [{"role": "system", "content": " Be brief.\n"}, {"role": "user", "content": [{"type": "image"}]},
                 {"role": "assistant", "content": "<think>é</think>ß 4", "calls": [{"name": "add", "x": [1, 2.5]}]}],
    "tools": null, "bos_token": "<s>", "add_generation_prompt": true})"));
  const auto [source, variables] = Parts<2>(input);
  jinja::Dict all = kChat.members();
  if (!variables.empty()) {
    all.emplace_back(jinja::Value::String("given"), jinja::Value::FromJson(ParseJson(variables, "variables")));
  }
  const jinja::Output output =
      jinja::Render(jinja::Parse(source), all, jinja::Find(all, "messages")->items(), jinja::kMaxWork / 1024);
  REINS_CHECK(IsUtf8(output.text));
  for (const TextSpan& span : output.spans) REINS_CHECK(span.begin <= span.end && span.end <= output.text.size());
}

// tokenizer.json, a text, and perhaps tokenizer_config.json.
void TokenizerFiles(std::string_view input) {
  static const testing::TempFolder kFolder;
  const auto [file, text, config] = Parts<3>(input);
  kFolder.Write("tokenizer.json", file);
  kFolder.Write("tokenizer_config.json", config.empty() ? "{}" : config);
  const Tokenizer tokenizer = Tokenizer::Load(kFolder.path());
  const Tokens ids = tokenizer.Encode(text);
  for (const TokenId id : ids) REINS_CHECK(id >= 0 && id < tokenizer.size());
  REINS_CHECK(IsUtf8(tokenizer.Decode(ids)));
  ChatTemplate::Load(kFolder.path());
}

// Has every byte, and merges each pair of a few, and then pairs of those.
Tokenizer LoadWholeTokenizer(const Json& settings) {
  Json file = Json::parse(R"({"decoder": {"type": "ByteLevel"}, "model": {"vocab": {}, "merges": []}})");
  Json& vocabulary = file["model"]["vocab"];
  const auto add = [&](const std::string& spelling) { vocabulary.emplace(spelling, vocabulary.size()); };
  for (char32_t code = '!'; code < 256 + 68; ++code) {
    std::string spelling;
    AppendUtf8(code, spelling);
    add(spelling);
  }
  for (const auto& tokens : {std::vector<std::string>{"a", "b", "Ġ", "Ċ", "1", "Ã", "©"}, {"aa", "ab", "ĠĠ", "a"}}) {
    for (const std::string& left : tokens) {
      for (const std::string& right : tokens) {
        add(left + right);
        file["model"]["merges"].push_back(Json::array({left, right}));
      }
    }
  }
  file.merge_patch(settings);
  const testing::TempFolder folder;
  folder.Write("tokenizer.json", file.dump());
  return Tokenizer::Load(folder.path());
}

// Any bytes, as ids and as text. Decoding gives the text back.
void Text(std::string_view input) {
  static const Tokenizer kExact = LoadWholeTokenizer(Json::parse(R"({
    "added_tokens": [{"id": 400, "content": "<s>", "special": true}, {"id": 401, "content": "<s>>"},
                     {"id": 402, "content": "word", "single_word": true}, {"id": 403, "content": "<｜>"}],
    "model": {"ignore_merges": true},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Digits", "individual_digits": true}, {"type": "ByteLevel", "add_prefix_space": false}]}})"));
  static const Tokenizer kComposing = LoadWholeTokenizer(Json::parse(R"json({
    "normalizer": {"type": "NFC"},
    "pre_tokenizer": {"type": "Sequence", "pretokenizers": [
      {"type": "Split", "behavior": "Isolated",
       "pattern": {"Regex": "(?i:'s|'ll)|[^\\r\\n\\p{L}]?\\p{L}+|\\p{N}{1,3}|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}},
      {"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}]}})json"));
  Tokens ids;
  for (size_t i = 0; i + 1 < input.size(); i += 2)
    ids.push_back((input[i] % 4 * 128) + static_cast<uint8_t>(input[i + 1]));
  REINS_CHECK(IsUtf8(kExact.Decode(ids, SpecialTokens::kSkip)));

  const std::string text = ReplaceBrokenUtf8(input);
  const std::string composed = ToNfc(text);
  REINS_CHECK(ToNfc(composed) == composed);
  try {
    REINS_CHECK(kExact.Decode(kExact.Encode(text)) == text);
    REINS_CHECK(kComposing.Decode(kComposing.Encode(text)) == composed);
  } catch (const InputError& error) {
    throw Error(absl::StrCat("good text was refused: ", error.what()));
  }
  if (text == input) return;
  kExact.Encode(input);
  throw Error("broken UTF-8 was taken");
}

// A reply, and the ground truth.
void Math(std::string_view input) {
  const auto [reply, truth] = Parts<2>(input);
  const MathVerdict verdict = VerifyMath(reply, truth);
  REINS_CHECK(verdict.answer || !verdict.correct);
  VerifyLastNumber(reply, truth);
  ClassifyTruth(truth);
  FindDapoAnswer(reply);
  NormalizeDapoAnswer(truth);
  FindEnglishChoice(WithoutMarkup(reply));
  FindMultilingualChoice(reply);
  const double score = JaccardScore(reply, truth);
  REINS_CHECK(score >= 0 && score <= 1);
}

// A check, and perhaps a metrics file.
void Checks(std::string_view input) {
  static const testing::TempFolder kFolder;
  const auto [check, metrics] = Parts<2>(input);
  const checks::History history =
      metrics.empty() ? checks::History{{"loss", {{1, 0.5}, {2, -3}, {9, 1e300}}}, {"odd", {{0, NAN}}}, {"empty", {}}}
                      : checks::ReadHistory(kFolder.Write("metrics", metrics));
  const checks::Verdict verdict = checks::RunCheck(check, history, checks::Budget(20'000));
  REINS_CHECK(verdict.passed == verdict.message.empty());
  if (!verdict.value) throw InputError(verdict.message);
}

// A config, and an override on each line. What is saved of it reads back the same.
void Config(std::string_view input) {
  const auto [yaml, lines] = Parts<2>(input);
  config::SizeBudget budget;
  if (config::ParseYaml(yaml, "config", budget).contains("defaults")) throw InputError("it would read other files");
  const auto recipe = config::Recipe::Parse(yaml, absl::StrSplit(lines, '\n', absl::SkipEmpty()));
  const std::string saved = config::ToYaml(recipe.values());
  try {
    budget = {};
    REINS_CHECK(config::ParseYaml(saved, "saved", budget).dump() == recipe.values().dump());
  } catch (const InputError& error) {
    throw Error(error.what());
  }
}

// A shard's header, its data, and perhaps an index. With no data, the header is the whole file.
void Safetensors(std::string_view input) {
  static const testing::TempFolder kFolder;
  const auto [header, data, index] = Parts<3>(input);
  const uint64_t size = header.size();
  const std::string length(reinterpret_cast<const char*>(&size), data.empty() ? 0 : sizeof(size));
  const std::filesystem::path shard = kFolder.Write("shard", length + header + data);
  if (!index.empty()) kFolder.Write("model.safetensors.index.json", index);
  const SafetensorsReader reader =
      index.empty() ? SafetensorsReader({shard}) : SafetensorsReader::OpenModel(kFolder.path());
  size_t bytes = 0;
  for (const auto& [name, tensor] : reader.tensors()) {
    REINS_CHECK(input.find(tensor.bytes) != std::string_view::npos);
    bytes += tensor.bytes.size();
  }
  REINS_CHECK(bytes == data.size() || data.empty() || reader.tensors().empty());
}

// What ParseJson takes, it reads as the library's own parser does.
void JsonText(std::string_view input) {
  const std::string ours = ParseJson(input, "input").dump();
  REINS_CHECK(ours == Json::parse(input).dump());
}

template <void (*kRun)(std::string_view)>
bool Takes(std::string_view input) {
  try {
    kRun(input);
    return true;
  } catch (const InputError&) {
    return false;
  }
}

}  // namespace

const std::map<std::string, Target>& Targets() {
  static const std::map<std::string, Target> kTargets = {
      {"checks", Takes<Checks>}, {"config", Takes<Config>},           {"json", Takes<JsonText>},
      {"math", Takes<Math>},     {"safetensors", Takes<Safetensors>}, {"template", Takes<Template>},
      {"text", Takes<Text>},     {"tokenizer", Takes<TokenizerFiles>}};
  return kTargets;
}

}  // namespace reins::fuzz
