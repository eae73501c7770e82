#include "algorithms/rollouts/rollout.h"

#include <nlohmann/json.hpp>

#include "algorithms/rollouts/batch_columns.h"

namespace reins {
namespace {

// Makes each column of `to` `size` long, and then adds [begin, end) of the same column of `from`.
void AppendColumns(const Columns& from, int64_t begin, int64_t end, size_t size, Columns& to) {
  for (const auto& [name, values] : from) {
    std::vector<float>& column = to[name];
    column.resize(size);
    column.insert(column.end(), values.begin() + begin, values.begin() + end);
  }
}

// A message that only calls a tool has none.
std::string TextOf(const Json& message) {
  const auto content = message.find("content");
  if (content == message.end()) return "";
  if (content->is_string()) return *content;
  std::string text;
  for (const Json& part : *content) {
    if (part.contains("text") && part["text"].is_string()) text += part["text"].get_ref<const std::string&>();
  }
  return text;
}

}  // namespace

void Rollout::Append(const Rollout& other, std::span<const size_t> groups) {
  group_size = other.group_size;
  const std::vector<int64_t> offsets = other.batch.TokenOffsets();
  int64_t tokens = batch.TokenOffsets().back();
  for (const size_t group : groups) {
    const int64_t begin = static_cast<int64_t>(group) * group_size;
    const int64_t end = begin + group_size;
    AppendColumns(other.batch.per_sample, begin, end, replies.size(), batch.per_sample);
    AppendColumns(other.batch.per_token, offsets[begin], offsets[end], tokens, batch.per_token);
    tokens += offsets[end] - offsets[begin];
    const int32_t prompt = batch.AddPrompt(other.batch.prompts[group], other.batch.ImagesOf(group));
    for (int64_t i = begin; i < end; ++i) {
      batch.samples.push_back({prompt, other.batch.samples[i].tokens});
      replies.push_back(other.replies[i]);
    }
    prompts.push_back(other.prompts[group]);
  }
  FillSampleColumns(batch);
}

std::vector<ChatMessage> TextMessages(const Prompt& prompt) {
  std::vector<ChatMessage> messages;
  for (const Json& message : *prompt.messages) messages.push_back({message["role"], TextOf(message)});
  return messages;
}

Json MessageLog(const Prompt& prompt, std::span<const ChatMessage> later) {
  Json messages = *prompt.messages;
  for (const ChatMessage& message : later) messages.push_back({{"role", message.role}, {"content", message.content}});
  return messages;
}

}  // namespace reins
