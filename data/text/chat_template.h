#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "data/text/text_span.h"

namespace reins {

struct RenderedChat {
  std::string text;
  // What the template's loop over the messages wrote for each. Empty for one that was written some other way.
  std::vector<TextSpan> messages;
};

// A Jinja chat template, rendered as Transformers' apply_chat_template does.
// Immutable: copies are cheap, and any number of threads may use one at once.
// Every failure is an InputError that names the template and its line.
class ChatTemplate {
 public:
  // The folder's own template, from chat_template.jinja, chat_template.json or tokenizer_config.json in that order.
  // Nothing if it has none, as with many base models.
  static std::optional<ChatTemplate> Load(const std::filesystem::path& folder);

  // Another template for the tokenizer in `folder`, whose special tokens it sees. Errors call it `name`.
  static ChatTemplate FromText(std::string_view source, const std::string& name, const std::filesystem::path& folder);

  // `messages` is an array of objects such as {"role": "user", "content": "Hi"}. The template also sees bos_token,
  // eos_token and the like, and the members of `variables` (an object or null): tools, enable_thinking, ...
  std::string Render(const Json& messages, bool add_generation_prompt, const Json& variables) const;
  std::string Render(const Json& messages, bool add_generation_prompt) const;
  RenderedChat RenderWithSpans(const Json& messages, bool add_generation_prompt, const Json& variables) const;

 private:
  struct Parts;
  explicit ChatTemplate(std::shared_ptr<const Parts> parts) : parts_(std::move(parts)) {}

  std::shared_ptr<const Parts> parts_;
};

}  // namespace reins
