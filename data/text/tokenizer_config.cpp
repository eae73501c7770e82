#include "data/text/tokenizer_config.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/text/jinja/parser.h"

namespace reins {
namespace {

Json ReadObject(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return Json::object();
  Json object = ReadJson(path);
  if (!object.is_object()) throw InputError(path.string() + " must hold a JSON object");
  return object;
}

void AddNamedTokens(const Json& config, std::map<std::string, std::string>& tokens) {
  for (const auto& [name, value] : config.items()) {
    if (!name.ends_with("_token")) continue;
    const Json& content = value.contains("content") ? value["content"] : value;
    if (content.is_string()) tokens[name] = content.get<std::string>();
  }
}

std::optional<TemplateSource> ReadTemplateFile(const std::filesystem::path& path) {
  if (!std::filesystem::exists(path)) return std::nullopt;
  return TemplateSource{.name = path.string(), .text = ReadText(path, jinja::kMaxSourceBytes)};
}

ChatTemplateSources ReadTemplateKey(const std::filesystem::path& path) {
  const Json config = ReadObject(path);
  const std::string name = "chat_template in " + path.string();
  const auto value = config.find("chat_template");
  if (value == config.end()) return {};
  if (value->is_string()) return {.standard = TemplateSource{.name = name, .text = value->get<std::string>()}};
  ChatTemplateSources sources;
  try {
    for (const Json& entry : *value) {
      const TemplateSource source{.name = name, .text = entry.at("template").get<std::string>()};
      if (entry.at("name") == "default") sources.standard = source;
      if (entry.at("name") == "tool_use") sources.tool_use = source;
    }
  } catch (const Json::exception&) {
    throw InputError(name + " must be text, or a list of objects with a name and a template");
  }
  if (!value->empty() && !sources.standard) throw InputError(name + " lists no template named default");
  return sources;
}

}  // namespace

std::map<std::string, std::string> ReadNamedTokens(const std::filesystem::path& folder) {
  std::map<std::string, std::string> tokens;
  const Json config = ReadObject(folder / "tokenizer_config.json");
  AddNamedTokens(config, tokens);
  // Transformers reads the older file only where the newer one predates added_tokens_decoder, and lets it win.
  if (!config.contains("added_tokens_decoder")) AddNamedTokens(ReadObject(folder / "special_tokens_map.json"), tokens);
  return tokens;
}

ChatTemplateSources ReadChatTemplateSources(const std::filesystem::path& folder) {
  ChatTemplateSources sources{.standard = ReadTemplateFile(folder / "chat_template.jinja"),
                              .tool_use = ReadTemplateFile(folder / "additional_chat_templates/tool_use.jinja")};
  if (!sources.standard) sources = ReadTemplateKey(folder / "chat_template.json");
  if (!sources.standard) sources = ReadTemplateKey(folder / "tokenizer_config.json");
  return sources;
}

}  // namespace reins
