#pragma once

#include <filesystem>
#include <map>
#include <optional>
#include <string>

namespace reins {

// What Transformers keeps beside tokenizer.json. A missing file says nothing; a damaged one throws InputError.

// "bos_token", "eos_token", "pad_token" and the like, with their text.
std::map<std::string, std::string> ReadNamedTokens(const std::filesystem::path& folder);

struct TemplateSource {
  std::string name;
  std::string text;
};

struct ChatTemplateSources {
  std::optional<TemplateSource> standard;
  std::optional<TemplateSource> tool_use;  // Some models have a second template, for chats with tools.
};

ChatTemplateSources ReadChatTemplateSources(const std::filesystem::path& folder);

}  // namespace reins
