#include "data/chat_format.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/messages.h"
#include "spec/config/data_source.h"

namespace reins {
namespace {

ChatTemplate OpenChatTemplate(const Model& model, const JobConfig& job) {
  const TokenizerConfig& config = job.policy.tokenizer;
  const std::string key = job.Trains() ? job.policy.key + ".tokenizer.chat_template" : "tokenizer.chat_template";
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

bool DropsImages(const DatasetConfig& entry) { return entry.source && !entry.source->image_key; }

std::string Joined(const Json& parts, const std::string& image_mark) {
  std::string text;
  for (const Json& part : parts) text += part["type"] == "image" ? image_mark : part["text"].get<std::string>();
  return text;
}

// The format goes round all the text of a content, and leaves its images where they are.
void ApplyFormat(const PromptFormat& format, Json& content) {
  if (content.is_string()) {
    content = format.Apply(content.get_ref<const std::string&>());
    return;
  }
  const std::string question = Joined(content, "");
  const std::string whole = format.Apply(question);
  if (whole == question) return;
  const auto is_text = [](const Json& part) { return part["type"] == "text"; };
  if (std::none_of(content.begin(), content.end(), is_text)) content.push_back(TextPartOf(""));
  const std::string one = format.Apply("1");
  const size_t before = std::ranges::mismatch(one, format.Apply("2")).in1 - one.begin();
  (*std::find_if(content.begin(), content.end(), is_text))["text"].get_ref<std::string&>().insert(0, whole, 0, before);
  (*std::find_if(content.rbegin(), content.rend(), is_text))["text"].get_ref<std::string&>() +=
      whole.substr(before + question.size());
}

}  // namespace

Json MessagesOf(const Row& row) {
  Json messages = Json::parse(row.messages);
  for (Json& message : messages) {
    if (message["role"] != "user") continue;
    ApplyFormat(row.source->prompt_format, message["content"]);
    break;
  }
  if (row.source->system_prompt) {
    if (messages.front()["role"] == "system") messages.erase(0);
    messages.insert(messages.begin(), MessageOf("system", *row.source->system_prompt));
  }
  return messages;
}

void WithLocation(const Row& row, const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    throw InputError(row.Location() + ": " + error.what());
  }
}

ChatFormat::ChatFormat(const Model& model, const JobConfig& job)
    : tokenizer_(*model.tokenizer),
      template_(OpenChatTemplate(model, job)),
      marks_(model),
      variables_(std::make_shared<const Json>(Json::parse(job.policy.tokenizer.chat_template_kwargs))),
      drops_images_(std::ranges::any_of(job.data.train, DropsImages) ||
                    std::ranges::any_of(job.data.validation, DropsImages)),
      add_bos_(job.data.add_bos),
      add_eos_(job.data.add_eos),
      train_headers_(!job.data.add_generation_prompt),
      only_final_(job.data.only_unmask_final || job.UsesPairs()) {
  ProbeTemplate();
}

// Templates take a content as text, as a list of parts, or as either, and say nothing when they get the wrong one.
void ChatFormat::ProbeTemplate() {
  const std::string probe = "7301946";
  const auto writes = [&](const Json& content, const std::string& wanted) {
    try {
      const Json messages = Json::array({{{"role", "user"}, {"content", content}}});
      return template_.Render(messages, /*add_generation_prompt=*/true, *variables_).find(wanted) != std::string::npos;
    } catch (const InputError&) {
      return false;
    }
  };
  needs_parts_ = !writes(probe, probe) && writes(Json::array({TextPartOf(probe)}), probe);
  writes_images_ = !marks_.mark().empty() && writes(Json::array({EmptyImagePart(), TextPartOf(probe)}), marks_.mark());
}

Json ChatFormat::Variables(const std::string& tools) const {
  Json variables = *variables_;
  if (!tools.empty()) variables["tools"] = Json::parse(tools);
  marks_.Hide(variables);
  return variables;
}

void ChatFormat::SuitToTemplate(Json& messages) const {
  marks_.Hide(messages);
  for (Json& message : messages) {
    const auto content = message.find("content");
    if (content == message.end()) continue;
    if (content->is_array() && !writes_images_) *content = Joined(*content, marks_.mark());
    if (content->is_string() && needs_parts_) *content = Json::array({TextPartOf(*content)});
  }
}

ChatText ChatFormat::Prompt(const Row& row, Json messages, const std::string& tools) const {
  SuitToTemplate(messages);
  ChatText prompt{.text = template_.Render(messages, /*add_generation_prompt=*/true, Variables(tools))};
  prompt.expansion = marks_.Resolve(prompt.text, row.images);
  return prompt;
}

// A template may rewrite what came before, as Qwen3's drops old reasoning, so no earlier text is a prefix of the new.
// But two chats that differ only in the reply end alike from just after it.
ChatText ChatFormat::AfterReply(Json history, const Json& observed, const std::string& tools) const {
  const size_t reply = history.size() - 1;
  history.insert(history.end(), observed.begin(), observed.end());
  const Json variables = Variables(tools);
  const auto with_reply = [&](const char* content) {
    Json messages = history;
    messages[reply]["content"] = content;
    SuitToTemplate(messages);
    return template_.Render(messages, /*add_generation_prompt=*/true, variables);
  };
  const std::string one = with_reply("1");
  const std::string two = with_reply("2");
  if (one == two) throw InputError("the chat template leaves out the assistant's earlier replies");
  ChatText after{.text = {std::mismatch(one.rbegin(), one.rend(), two.rbegin(), two.rend()).first.base(), one.end()}};
  after.expansion = marks_.Resolve(after.text, {});
  return after;
}

void ChatFormat::RequireImagesForMarks(std::span<const std::shared_ptr<const Row>> rows) const {
  if (marks_.mark().empty() || drops_images_ || rows.empty()) return;
  if (std::ranges::any_of(rows, [](const auto& row) { return !row->images.empty(); })) return;
  if (rows.front()->messages.find(marks_.mark()) == std::string::npos) return;
  throw InputError(absl::StrCat(rows.front()->Location(), ": its text has ", marks_.mark(),
                                ", but no row has an image. Name their field with the data set's image_key, or set "
                                "that to null to do without"));
}

MarkedText ChatFormat::Conversation(const Row& row, size_t ending) const {
  Json messages = MessagesOf(row);
  for (Json& message : Json::parse(row.endings.at(ending))) messages.push_back(std::move(message));
  SuitToTemplate(messages);
  const Json variables = Variables(row.tools);

  RenderedChat chat = template_.RenderWithSpans(messages, /*add_generation_prompt=*/false, variables);
  MarkedText marked{{.text = std::move(chat.text)}};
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
  marked.expansion = marks_.Resolve(marked.text, row.images);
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
