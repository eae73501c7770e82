#include "data/text/chat_template.h"

#include <nlohmann/json.hpp>

#include "data/text/jinja/error.h"
#include "data/text/jinja/evaluator.h"
#include "data/text/jinja/parser.h"
#include "data/text/tokenizer_config.h"

namespace reins {
namespace {

using jinja::Value;

struct ParsedTemplate {
  std::string name;
  jinja::Node root;
};

[[noreturn]] void ThrowNamed(const std::string& name, const jinja::TemplateError& error) {
  const std::string line = error.line() == 0 ? "" : ", line " + std::to_string(error.line());
  throw InputError(name + line + ": " + error.what());
}

ParsedTemplate Parse(const TemplateSource& source) {
  try {
    return {.name = source.name, .root = jinja::Parse(source.text)};
  } catch (const jinja::TemplateError& error) {
    ThrowNamed(source.name, error);
  }
}

jinja::Dict DefaultVariables(const std::filesystem::path& folder) {
  jinja::Dict variables = {{Value::String("tools"), Value::None()}, {Value::String("documents"), Value::None()}};
  for (const auto& [name, token] : ReadNamedTokens(folder)) {
    variables.emplace_back(Value::String(name), Value::String(token));
  }
  return variables;
}

}  // namespace

struct ChatTemplate::Parts {
  ParsedTemplate standard;
  std::optional<ParsedTemplate> tool_use;
  jinja::Dict default_variables;
};

std::optional<ChatTemplate> ChatTemplate::Load(const std::filesystem::path& folder) {
  const ChatTemplateSources sources = ReadChatTemplateSources(folder);
  if (!sources.standard) return std::nullopt;
  Parts parts{.standard = Parse(*sources.standard), .default_variables = DefaultVariables(folder)};
  if (sources.tool_use) parts.tool_use = Parse(*sources.tool_use);
  return ChatTemplate(std::make_shared<Parts>(std::move(parts)));
}

ChatTemplate ChatTemplate::FromText(std::string_view source, const std::string& name,
                                    const std::filesystem::path& folder) {
  return ChatTemplate(std::make_shared<Parts>(Parts{.standard = Parse({.name = name, .text = std::string(source)}),
                                                    .default_variables = DefaultVariables(folder)}));
}

RenderedChat ChatTemplate::RenderWithSpans(const Json& messages, bool add_generation_prompt,
                                           const Json& variables) const {
  const bool has_tools = variables.contains("tools") && !variables["tools"].is_null();
  const ParsedTemplate& chosen = has_tools && parts_->tool_use ? *parts_->tool_use : parts_->standard;
  try {
    jinja::Dict all = parts_->default_variables;
    if (const Value given = Value::FromJson(variables); given.given()) {
      for (const auto& [name, value] : given.members()) jinja::Set(all, name, value);
    }
    const Value list = Value::FromJson(messages);
    jinja::Set(all, Value::String("messages"), list);
    jinja::Set(all, Value::String("add_generation_prompt"), Value::Bool(add_generation_prompt));
    jinja::Output output = jinja::Render(chosen.root, std::move(all), list.is_array() ? list.items() : jinja::List());
    return {.text = std::move(output.text), .messages = std::move(output.spans)};
  } catch (const jinja::TemplateError& error) {
    ThrowNamed(chosen.name, error);
  }
}

std::string ChatTemplate::Render(const Json& messages, bool add_generation_prompt, const Json& variables) const {
  return RenderWithSpans(messages, add_generation_prompt, variables).text;
}

std::string ChatTemplate::Render(const Json& messages, bool add_generation_prompt) const {
  return Render(messages, add_generation_prompt, Json());
}

}  // namespace reins
