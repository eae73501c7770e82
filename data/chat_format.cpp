#include "data/chat_format.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace reins {
namespace {

ChatTemplate OpenChatTemplate(const Model& model, const JobConfig& job) {
  const TokenizerConfig& config = job.policy.tokenizer;
  const std::string key = job.Trains() ? "policy.tokenizer.chat_template" : "tokenizer.chat_template";
  if (model.chat_template) {
    const bool from_file = config.chat_template_source == ChatTemplateSource::kFile;
    return ChatTemplate::FromText(*model.chat_template, from_file ? config.chat_template : key, model.tokenizer_folder);
  }
  std::optional<ChatTemplate> own = ChatTemplate::Load(model.tokenizer_folder);
  if (!own) {
    throw ConfigError(key, config.name + " has no chat template. Set this to null to use the questions as they are, " +
                               "or to a .jinja file");
  }
  return *std::move(own);
}

}  // namespace

Json MessagesOf(const Row& row) {
  Json messages = Json::parse(row.messages);
  for (Json& message : messages) {
    if (message["role"] != "user") continue;
    message["content"] = row.source->prompt_format.Apply(message["content"].get_ref<const std::string&>());
    break;
  }
  if (row.source->system_prompt) {
    if (messages.front()["role"] == "system") messages.erase(0);
    messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *row.source->system_prompt}});
  }
  return messages;
}

ChatFormat::ChatFormat(const Model& model, const JobConfig& job)
    : tokenizer_(*model.tokenizer),
      template_(OpenChatTemplate(model, job)),
      variables_(std::make_shared<const Json>(Json::parse(job.policy.tokenizer.chat_template_kwargs))),
      add_bos_(job.data.add_bos),
      add_eos_(job.data.add_eos),
      train_headers_(!job.data.add_generation_prompt),
      only_final_(job.data.only_unmask_final || job.UsesPairs()) {}

std::string ChatFormat::Prompt(const Json& messages) const {
  return template_.Render(messages, /*add_generation_prompt=*/true, *variables_);
}

MarkedText ChatFormat::Conversation(const Row& row, size_t ending) const {
  Json messages = MessagesOf(row);
  for (Json& message : Json::parse(row.endings.at(ending))) messages.push_back(std::move(message));
  Json variables = *variables_;
  if (!row.tools.empty()) variables["tools"] = Json::parse(row.tools);

  RenderedChat chat = template_.RenderWithSpans(messages, /*add_generation_prompt=*/false, variables);
  MarkedText marked{.text = std::move(chat.text)};
  for (size_t i = only_final_ ? messages.size() - 1 : 0; i < messages.size(); ++i) {
    if (messages[i]["role"] != "assistant") continue;
    const TextSpan span = chat.messages[i];
    marked.trained.push_back(span.size() > 0 ? span : SpanFromPrefixes(messages, i, variables, marked.text));
  }
  marked.trained.back().end = marked.text.size();  // What closes the chat is the last message's.
  if (!train_headers_) LeaveOutHeaders(std::move(messages), variables, marked);
  AddBosAndEos(marked);

  std::erase_if(marked.trained, [](const TextSpan& span) { return span.size() == 0; });
  if (marked.trained.empty()) throw InputError("the chat template writes nothing of the assistant's to train on");
  std::ranges::sort(marked.trained, {}, &TextSpan::begin);
  return marked;
}

// For a template that does not write the message in a loop over messages: what it adds to the chat before it.
TextSpan ChatFormat::SpanFromPrefixes(const Json& messages, size_t index, const Json& variables,
                                      const std::string& whole) const {
  const auto length_of_first = [&](size_t count) -> size_t {
    if (count == 0) return 0;
    const Json first(messages.begin(), messages.begin() + static_cast<ptrdiff_t>(count));
    const std::string text = template_.Render(first, /*add_generation_prompt=*/false, variables);
    if (whole.starts_with(text)) return text.size();
    throw InputError(absl::StrCat("cannot tell where the chat template writes message ", index + 1,
                                  ". Use a template that writes each message in a loop `for message in messages`"));
  };
  const size_t begin = length_of_first(index);
  return {.begin = begin, .end = std::max(begin, length_of_first(index + 1))};
}

void ChatFormat::LeaveOutHeaders(Json messages, const Json& variables, MarkedText& marked) const {
  messages.erase(messages.size() - 1);
  const RenderedChat asked = template_.RenderWithSpans(messages, /*add_generation_prompt=*/true, variables);
  const TextSpan question = asked.messages.back();
  const size_t start = std::min(question.size() > 0 ? question.end : marked.trained.back().begin, asked.text.size());
  const Tokens header = tokenizer_.Encode(std::string_view(asked.text).substr(start));
  // A reply may have only the start of it, as when the generation prompt goes on to open a block of reasoning.
  for (TextSpan& span : marked.trained) {
    for (const TokenId token : header) {
      const std::string_view bytes = tokenizer_.TokenBytes(token);
      if (!span.In(marked.text).starts_with(bytes)) break;
      span.begin += bytes.size();
    }
  }
}

void ChatFormat::AddBosAndEos(MarkedText& marked) const {
  const std::string_view eos = tokenizer_.eos_token();
  const std::string_view last = marked.trained.back().In(marked.text);
  if (add_eos_ && !last.substr(0, last.find_last_not_of('\n') + 1).ends_with(eos)) {
    marked.text += eos;
    marked.trained.back().end += eos.size();
  }
  const std::string_view bos = tokenizer_.bos_token();
  const size_t start = std::min(marked.text.find_first_not_of(" \n"), marked.text.size());
  if (add_bos_ && marked.text.compare(start, bos.size(), bos) != 0) {
    marked.text.insert(0, bos);
    for (TextSpan& span : marked.trained) span = {.begin = span.begin + bos.size(), .end = span.end + bos.size()};
  }
}

}  // namespace reins
