#include "algorithms/logs/sample_log.h"

#include <absl/strings/str_cat.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/files.h"

namespace reins {
namespace {

constexpr std::array<std::pair<const char*, const char*>, 7> kTokenFields{{
    {"token_loss_mask", column::kTokenMask},
    {"advantages", column::kAdvantage},
    {"generation_logprobs", column::kGenerationLogProb},
    {"prev_logprobs", column::kPreviousLogProb},
    {"reference_logprobs", column::kReferenceLogProb},
    {"values", column::kPreviousValue},
    {"returns", column::kReturn},
}};

std::string Dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

const char* StopReasonName(const Reply& reply) {
  if (reply.ending == Ending::kOverlongPrompt) return "overlong_prompt";
  if (reply.Failed()) return "environment_failure";
  if (reply.truncated) return "length";
  if (reply.ending == Ending::kTurnLimit) return "max_turns";
  return reply.stop_reason == StopReason::kStopToken ? "stop_token" : "stop_string";
}

// Written directly: a JSON tree would widen each float to 17 digits, and take several times as long.
template <typename Number>
void AppendArray(const char* name, std::span<const Number> prompt, std::span<const Number> reply, std::string& line) {
  absl::StrAppend(&line, ",\"", name, "\":[");
  std::array<char, 32> digits{};
  for (const std::span<const Number> part : {prompt, reply}) {
    for (const Number value : part) {
      if (std::isfinite(value)) {
        line.append(digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr);
      } else {
        line += "null";
      }
      line += ',';
    }
  }
  line.back() = ']';  // Prompts are never empty.
}

Json Scalars(const Rollout& rollout, size_t index) {
  const Batch& batch = rollout.batch;
  const Sample& sample = batch.samples[index];
  const Prompt& prompt = rollout.prompts[sample.prompt];
  const Reply& reply = rollout.replies[index];
  Json fields{{"idx", index},
              {"group", sample.prompt},
              {"rewards", batch.per_sample.at(column::kReward)[index]},
              {"reward_parts", reply.feedback.reward_parts},
              {"stop_reason", StopReasonName(reply)},
              {"turns", reply.turns},
              {"trajectory_age", reply.age}};
  if (reply.Failed()) fields["environment_failure"] = *reply.feedback.failure;
  if (prompt.row != nullptr) {
    fields["response"] = reply.text;
    fields["extracted_answer"] = reply.feedback.extracted_answer ? Json(*reply.feedback.extracted_answer) : Json();
    fields["ground_truth"] = prompt.row->ground_truth;
    Json content = Json::array({prompt.text});
    for (const ChatMessage& message : reply.messages) content.push_back(message.content);
    if (reply.messages.empty()) content.push_back("");
    fields["content"] = std::move(content);
    fields["messages"] = MessageLog(prompt, reply.messages);
    fields["prompt_messages"] = prompt.messages->size();
    fields["env_name"] = prompt.row->source->env_name;
    fields["data_location"] = prompt.row->Location();
    fields["data_row"] = prompt.row->record.empty() ? Json::object() : Json::parse(prompt.row->record);
  }
  fields["sample_loss_mask"] = batch.per_sample.at(column::kSampleMask)[index];
  fields["prompt_length"] = batch.prompts[sample.prompt].size();
  fields["input_lengths"] = batch.prompts[sample.prompt].size() + sample.tokens.size();
  return fields;
}

void AppendLine(const Rollout& rollout, size_t index, int64_t token_offset, std::string& lines) {
  const Batch& batch = rollout.batch;
  const Sample& sample = batch.samples[index];
  const Tokens& prompt = batch.prompts[sample.prompt];
  lines += Dump(Scalars(rollout, index));
  lines.pop_back();  // Reopens the object.
  AppendArray<TokenId>("token_ids", prompt, sample.tokens, lines);
  const std::vector<float> zeros(prompt.size());
  for (const auto& [field, column] : kTokenFields) {
    const auto values = batch.per_token.find(column);
    if (values == batch.per_token.end()) continue;
    AppendArray<float>(field, zeros, std::span(values->second).subspan(token_offset, sample.tokens.size()), lines);
  }
  lines += "}\n";
}

}  // namespace

void WriteSampleLog(const Rollout& rollout, const std::filesystem::path& file, size_t most_bytes) {
  const std::vector<int64_t> offsets = rollout.batch.TokenOffsets();
  const auto group_size = static_cast<size_t>(rollout.group_size);
  DurableFile log(file);
  std::string lines;
  for (size_t first = 0; first < rollout.replies.size(); first += group_size) {
    lines.clear();
    for (size_t i = first; i < first + group_size && lines.size() <= most_bytes; ++i) {
      AppendLine(rollout, i, offsets[i], lines);
    }
    if (lines.size() > most_bytes) break;
    most_bytes -= lines.size();
    log.Append(lines);
  }
  log.Commit();
}

std::string DescribeSample(const Rollout& rollout, size_t sample) {
  const Prompt& prompt = rollout.prompts[rollout.batch.samples[sample].prompt];
  const Reply& reply = rollout.replies[sample];
  std::string text = absl::StrCat("  prompt   ", Dump(prompt.text));
  for (const ChatMessage& message : reply.messages) {
    absl::StrAppend(&text, message.role == "assistant" ? "\n  response " : "\n  observed ", Dump(message.content));
  }
  return absl::StrCat(text, "\n  truth    ", Dump(prompt.row->ground_truth), ", reward ", reply.feedback.reward);
}

}  // namespace reins
