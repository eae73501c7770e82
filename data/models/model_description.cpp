#include "data/models/model_description.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/images/image_processor.h"
#include "data/models/model_files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kNetworksFile = "networks.json";
constexpr const char* kTokenizerConfigFile = "tokenizer_config.json";

// By content, since a file in the hub cache is a link, and may be read-only.
void CopyIfPresent(const fs::path& from, const fs::path& to) {
  if (fs::exists(from)) WriteFileDurably(to, ReadFile(from));
}

void ReplaceChatTemplate(const std::string& source, const fs::path& folder) {
  fs::remove(folder / "chat_template.json");
  WriteFileDurably(folder / "chat_template.jinja", source);
  const fs::path file = folder / kTokenizerConfigFile;
  if (!fs::exists(file)) return;
  Json config = ReadJson(file);
  if (config.contains("chat_template")) {
    config.erase("chat_template");
    WriteJson(file, config);
  }
}

Json Encode(const Network& network) {
  return {{"name", network.name},
          {"folder", network.folder.string()},
          {"fingerprint", network.fingerprint},
          {"scalar_head", network.shape.scalar_head},
          {"config", Json::parse(network.config)}};
}

Network Decode(const Json& entry, const fs::path& file) {
  Network network{.name = entry.at("name"),
                  .shape = ParseModelShape(entry.at("config"), file.string()),
                  .config = entry.at("config").dump(),
                  .folder = entry.at("folder").get<std::string>(),
                  .fingerprint = entry.at("fingerprint")};
  network.shape.scalar_head = entry.at("scalar_head");
  return network;
}

std::optional<TokenId> ChoosePad(const Tokenizer& tokenizer, const Json& current) {
  const Json text = current.contains("content") ? current["content"] : current;
  // The highest ids are those that a model reserves, and chat templates leave alone.
  std::optional<TokenId> highest;
  std::optional<TokenId> named_pad;
  for (TokenId id = 0; id < tokenizer.size(); ++id) {
    if (!tokenizer.IsSpecial(id) || id == tokenizer.eos_id()) continue;
    if (text == tokenizer.TokenBytes(id)) return id;
    if (tokenizer.TokenBytes(id).find("pad") != std::string_view::npos) named_pad = id;
    highest = id;
  }
  if (named_pad) return named_pad;
  return highest ? highest : tokenizer.eos_id();
}

}  // namespace

void SaveModelDescription(const Model& model, const fs::path& folder) {
  fs::create_directory(folder);
  WriteTokenizer(model, folder);
  WriteGenerationConfig(model, folder);
  Json networks{{"policy", Encode(model)}};
  if (model.value) networks["value"] = Encode(*model.value);
  WriteJson(folder / kNetworksFile, networks);
}

Model ReadModelDescription(const fs::path& folder) {
  const fs::path file = folder / kNetworksFile;
  const Json networks = ReadJson(file);
  try {
    Model model{Decode(networks.at("policy"), file)};
    if (networks.contains("value")) model.value = Decode(networks["value"], file);
    model.generation_config_file = folder / kGenerationConfigFile;
    model.tokenizer_folder = folder;
    model.tokenizer = Tokenizer::Load(folder);
    if (model.shape.vision) {
      model.image_processor = std::make_shared<const ImageProcessor>(folder, *model.shape.vision, TokenizerConfig{});
    }
    return model;
  } catch (const Json::exception& error) {
    throw InputError(file.string() + " is damaged: " + error.what());
  }
}

void WriteTokenizer(const Model& model, const fs::path& folder) {
  for (const char* name : {"tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"}) {
    CopyIfPresent(model.tokenizer_folder / name, folder / name);
  }
  for (const char* name : kOptionalTokenizerFiles) CopyIfPresent(model.tokenizer_folder / name, folder / name);
  if (model.chat_template) ReplaceChatTemplate(*model.chat_template, folder);
  if (model.image_processor) model.image_processor->Save(folder);
}

void WriteGenerationConfig(const Model& model, const fs::path& folder) {
  CopyIfPresent(model.generation_config_file, folder / kGenerationConfigFile);
}

std::optional<TokenId> SeparatePadFromEos(const Tokenizer& tokenizer, const fs::path& folder) {
  const fs::path file = folder / kTokenizerConfigFile;
  Json config = fs::exists(file) ? ReadJson(file) : Json::object();
  const std::optional<TokenId> pad = ChoosePad(tokenizer, config.value("pad_token", Json()));
  if (!pad) return pad;
  config["pad_token"] = tokenizer.TokenBytes(*pad);
  WriteJson(file, config);
  if (const fs::path map_file = folder / "special_tokens_map.json"; fs::exists(map_file)) {
    Json map = ReadJson(map_file);
    map["pad_token"] = config["pad_token"];
    WriteJson(map_file, map);
  }
  return pad;
}

}  // namespace reins
