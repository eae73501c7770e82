#include "algorithms/rollouts/rollout.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "algorithms/streams.h"
#include "base/error.h"
#include "base/pulse.h"

namespace reins {
namespace {

constexpr size_t kOverlongPromptTokens = 4;  // Kept of a masked prompt, since a batch has no empty ones.

void Append(std::vector<float>& column, size_t count, float value) { column.insert(column.end(), count, value); }

void AddSample(Response response, Reply reply, Rollout& rollout) {
  Batch& batch = rollout.batch;
  const size_t length = response.tokens.size();
  batch.per_sample[column::kReward].push_back(reply.feedback.reward);
  for (const auto& [name, part] : reply.feedback.reward_parts) {
    batch.per_sample[name].resize(batch.samples.size());
    batch.per_sample[name].push_back(part);
  }
  batch.per_sample[column::kSampleMask].push_back(reply.stop_reason ? 1 : 0);
  Append(batch.per_token[column::kTokenMask], length, 1);
  std::vector<float>& log_probs = batch.per_token[column::kGenerationLogProb];
  log_probs.insert(log_probs.end(), response.log_probs.begin(), response.log_probs.end());
  batch.samples.push_back({static_cast<int32_t>(batch.prompts.size() - 1), std::move(response.tokens)});
  rollout.replies.push_back(std::move(reply));
}

// Samples that were never graded have no reward parts, and get 0 for each.
void FillRewardParts(Batch& batch) {
  for (auto& [name, values] : batch.per_sample) values.resize(batch.samples.size());
}

// Makes each column of `to` `size` long, and then adds [begin, end) of the same column of `from`.
void AppendColumns(const Columns& from, int64_t begin, int64_t end, size_t size, Columns& to) {
  for (const auto& [name, values] : from) {
    std::vector<float>& column = to[name];
    column.resize(size);
    column.insert(column.end(), values.begin() + begin, values.begin() + end);
  }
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
    for (int64_t i = begin; i < end; ++i) {
      batch.samples.push_back({static_cast<int32_t>(prompts.size()), other.batch.samples[i].tokens});
      replies.push_back(other.replies[i]);
    }
    prompts.push_back(other.prompts[group]);
    batch.prompts.push_back(other.batch.prompts[group]);
  }
  FillRewardParts(batch);
}

struct RolloutSource::Order {
  const PromptSource& source;
  std::span<const int64_t> rows;
  int64_t group_size;
  Sampling sampling;
  uint64_t key;
  size_t first_group = 0;
};

struct RolloutSource::Group {
  Prompt prompt;
  std::vector<Response> responses;
  std::vector<Reply> replies;
};

RolloutSource::RolloutSource(const PreparedJob& job, GenerationGroup& generation)
    : job_(job), data_(job.DataAs<PromptData>()), generation_(generation) {}

Rollout RolloutSource::ForTraining(int64_t step, std::span<const int64_t> rows, Timings& timings, size_t first_group) {
  return Run({.source = *data_.train,
              .rows = rows,
              .group_size = job_.config.rollout.num_generations_per_prompt,
              .sampling = job_.config.policy.generation.sampling,
              .key = SubKey(StreamKey(job_.config.loop.seed, Stream::kTrainingRollout), step),
              .first_group = first_group},
             timings);
}

Rollout RolloutSource::ForValidation(int64_t step, Timings& timings) {
  const ValidationConfig& config = job_.config.loop.validation;
  const int64_t available = data_.validation->size();
  std::vector<int64_t> rows(std::min(available, config.max_samples.value_or(available)));
  std::iota(rows.begin(), rows.end(), 0);
  return Run({.source = *data_.validation,
              .rows = rows,
              .group_size = config.generations_per_prompt,
              .sampling = job_.config.policy.generation.validation_sampling,
              .key = SubKey(StreamKey(job_.config.loop.seed, Stream::kValidationRollout), step)},
             timings);
}

std::string RolloutSource::OverlongNotice(const Rollout& rollout) const {
  const auto prompt = std::ranges::find(rollout.prompts, true, &Prompt::overlong);
  if (prompt == rollout.prompts.end()) return "";
  return absl::StrCat(prompt->row->Location(), " makes a prompt of ", prompt->tokens.size(),
                      " tokens, and data.max_input_seq_length is ", job_.config.data.max_input_seq_length,
                      ". Such prompts score 0, are not trained on, and are counted in num_overlong_prompts");
}

Rollout RolloutSource::Run(const Order& order, Timings& timings) {
  std::vector<Group> groups;
  {
    const auto timed = timings.Time(phase::kData);
    for (const int64_t row : order.rows) {
      groups.push_back(
          {order.source.At(row), std::vector<Response>(order.group_size), std::vector<Reply>(order.group_size)});
    }
  }
  if (!std::exchange(generators_current_, true)) {
    const auto timed = timings.Time(phase::kWeightTransfer);
    generation_.UpdateWeights();
  }
  Generate(order, groups, timings);

  const auto timed = timings.Time(phase::kData);
  Rollout rollout{.group_size = order.group_size};
  for (Group& group : groups) {
    Tokens& prompt = rollout.batch.prompts.emplace_back(group.prompt.tokens);
    if (group.prompt.overlong) prompt.resize(std::min(prompt.size(), kOverlongPromptTokens));
    for (int64_t i = 0; i < order.group_size; ++i) {
      AddSample(std::move(group.responses[i]), std::move(group.replies[i]), rollout);
    }
    rollout.prompts.push_back(std::move(group.prompt));
  }
  FillRewardParts(rollout.batch);
  return rollout;
}

void RolloutSource::Generate(const Order& order, std::span<Group> groups, Timings& timings) {
  const auto timed = timings.Time(phase::kGeneration);
  const GenerationConfig& config = job_.config.policy.generation;
  const uint64_t first_id = std::exchange(next_id_, next_id_ + groups.size());
  std::vector<GroupRequest> requests;
  for (size_t i = 0; i < groups.size(); ++i) {
    const Prompt& prompt = groups[i].prompt;
    if (prompt.overlong) continue;
    requests.push_back({.id = first_id + i,
                        .prompt = prompt.tokens,
                        .responses = static_cast<int32_t>(order.group_size),
                        .max_new_tokens = static_cast<int32_t>(MostNewTokens(prompt, config)),
                        .sampling = order.sampling,
                        .key = SubKey(order.key, order.first_group + i),
                        .synthetic_lengths = prompt.synthetic_lengths});
  }
  if (requests.empty()) return;

  generation_.Submit(requests);
  for (size_t waiting = requests.size(); waiting > 0; --waiting) {
    GeneratedGroup generated = generation_.Next();
    const uint64_t place = generated.id - first_id;
    REINS_CHECK(place < groups.size() && std::ssize(generated.responses) == order.group_size);
    groups[place].responses = std::move(generated.responses);
    const auto grading = timings.Time(phase::kReward);
    Grade(groups[place], static_cast<int64_t>(place) * order.group_size);
  }
}

void RolloutSource::Grade(Group& group, int64_t first_sample) const {
  std::vector<Reply>& replies = group.replies;
  for (size_t i = 0; i < replies.size(); ++i) replies[i].stop_reason = group.responses[i].stop_reason;
  if (job_.config.bench) {
    for (int64_t i = 0; i < std::ssize(replies); ++i)
      replies[i].feedback.reward = static_cast<float>((first_sample + i) % 2);
    return;
  }

  Conversation asked{.metadata = {.ground_truth = group.prompt.row->ground_truth}};
  for (const Json& message : *group.prompt.messages) asked.messages.push_back({message["role"], message["content"]});
  std::vector<Conversation> conversations(replies.size(), asked);
  for (size_t i = 0; i < replies.size(); ++i) {
    replies[i].text = job_.model.tokenizer->Decode(group.responses[i].tokens, SpecialTokens::kSkip);
    conversations[i].messages.push_back({"assistant", replies[i].text});
  }
  std::vector<Feedback> feedback = data_.environment->Step(conversations);
  Pulse();
  for (size_t i = 0; i < replies.size(); ++i) replies[i].feedback = std::move(feedback.at(i));
}

}  // namespace reins
