#include "environments/replay.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"

namespace reins {
namespace {

constexpr size_t kMostSamples = 4096;

const Json& Field(const Json& object, const char* name) {
  static const Json kAbsent;
  const auto found = object.find(name);
  return found == object.end() ? kAbsent : *found;
}

[[noreturn]] void Reject(const char* name, const Json& value, const char* wanted) {
  throw InputError(absl::StrCat("`", name, "` must be ", wanted, ", but it is ",
                                value.is_null() ? "missing" : absl::StrCat("this ", value.type_name())));
}

std::string AsText(const Json& value) {
  if (value.is_null()) return "";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

std::vector<ChatMessage> ReadMessages(const char* name, const Json& list) {
  std::vector<ChatMessage> messages;
  for (const Json& item : list) {
    if (!Field(item, "role").is_string()) Reject(name, list, "a list of messages, each with a role");
    ChatMessage& message = messages.emplace_back(ChatMessage{.role = AsText(item["role"])});
    const Json& content = Field(item, "content");
    if (!content.is_array()) {
      message.content = AsText(content);
      continue;
    }
    for (const Json& part : content) message.content += AsText(Field(part, "text"));
  }
  return messages;
}

void ReadLoggedMessages(const Json& record, Conversation& whole) {
  whole.messages = ReadMessages("messages", Field(record, "messages"));
  const Json& count = record["prompt_messages"];
  if (!count.is_number_integer() || count < 0 || count > whole.messages.size()) {
    Reject("prompt_messages", count, "how many of `messages` are the prompt");
  }
  whole.prompt_messages = count.get<size_t>();
}

void ReadPromptAndResponse(const Json& record, Conversation& whole) {
  const Json& prompt = Field(*whole.row, "prompt");
  if (prompt.is_array()) whole.messages = ReadMessages("prompt", prompt);
  if (prompt.is_string()) whole.messages.push_back({"user", AsText(prompt)});
  whole.prompt_messages = whole.messages.size();
  const Json& response = Field(record, "response");
  if (!response.is_string() && !response.is_number()) Reject("response", response, "text");
  whole.messages.push_back({"assistant", AsText(response)});
}

void ReadTokens(const Json& record, Recording& recording) {
  const Json& ids = Field(record, "token_ids");
  const Json& mask = Field(record, "token_loss_mask");
  const Json& prompt_length = Field(record, "prompt_length");
  if (!ids.is_array() || !prompt_length.is_number_integer()) return;
  const bool has_mask = mask.is_array() && mask.size() == ids.size();
  for (auto at = prompt_length.get<size_t>(); at < ids.size(); ++at) {
    if (!ids[at].is_number_integer()) Reject("token_ids", ids, "a list of whole numbers");
    recording.whole.token_ids.push_back(ids[at].get<int32_t>());
    if (has_mask && mask[at] != 0 && (at + 1 == ids.size() || mask[at + 1] == 0)) {
      recording.token_ends.push_back(recording.whole.token_ids.size());
    }
  }
}

}  // namespace

Recording ReadRecording(const Json& record) {
  Recording recording{.env_name = AsText(Field(record, "env_name"))};
  Conversation& whole = recording.whole;
  const Json& logged_row = Field(record, "data_row");
  whole.row = std::make_shared<const Json>(logged_row.is_object() ? logged_row : record);
  const Json& truth = Field(record, "ground_truth");
  whole.ground_truth = AsText(truth.is_null() ? Field(Field(*whole.row, "reward_model"), "ground_truth") : truth);
  if (record.contains("prompt_messages")) {
    ReadLoggedMessages(record, whole);
  } else {
    ReadPromptAndResponse(record, whole);
  }
  ReadTokens(record, recording);
  return recording;
}

void Replay::Add(Environment& environment, Recording recording, Report report) {
  recording.whole.id = added_++;
  const size_t first = recording.whole.prompt_messages;
  samples_.push_back({&environment, std::move(recording), std::move(report), first});
  NextTurn(samples_.back());
  if (samples_.size() >= kMostSamples) Await(kMostSamples / 2);
}

void Replay::NextTurn(Sample& sample) {
  const Conversation& whole = sample.recording.whole;
  const auto reply = std::ranges::find(whole.messages.begin() + static_cast<ptrdiff_t>(sample.next_message),
                                       whole.messages.end(), "assistant", &ChatMessage::role);
  if (reply == whole.messages.end()) {
    if (whole.turn > 0) sample.environment->Abandon(whole.id);
    sample.finished = true;
    return;
  }
  sample.next_message = reply + 1 - whole.messages.begin();
  Conversation so_far = whole;
  so_far.messages.resize(sample.next_message);
  const std::vector<size_t>& ends = sample.recording.token_ends;
  if (whole.turn < std::ssize(ends)) so_far.token_ids.resize(ends[whole.turn]);
  sample.environment->Step(std::move(so_far), [inbox = inbox_, sample = &sample](Feedback feedback) {
    const std::lock_guard lock(inbox->mutex);
    inbox->answers.emplace_back(sample, std::move(feedback));
    inbox->filled.notify_one();
  });
}

void Replay::Take(Sample& sample, Feedback feedback) {
  Feedback& total = sample.total;
  total.reward += feedback.reward;
  for (const auto& [name, part] : feedback.reward_parts) total.reward_parts[name] += part;
  if (feedback.extracted_answer) total.extracted_answer = std::move(feedback.extracted_answer);
  total.failure = std::move(feedback.failure);
  sample.finished = feedback.terminated || total.failure;
  if (sample.finished) return;
  ++sample.recording.whole.turn;
  if (feedback.state) sample.recording.whole.state = std::move(feedback.state);
  NextTurn(sample);
}

void Replay::Await(size_t most_left) {
  while (true) {
    for (; !samples_.empty() && samples_.front().finished; samples_.pop_front()) {
      samples_.front().report(samples_.front().total);
    }
    if (samples_.size() <= most_left) return;
    std::unique_lock lock(inbox_->mutex);
    inbox_->filled.wait(lock, [&] { return !inbox_->answers.empty(); });
    auto answers = std::exchange(inbox_->answers, {});
    lock.unlock();
    for (auto& [sample, feedback] : answers) Take(*sample, std::move(feedback));
  }
}

}  // namespace reins
