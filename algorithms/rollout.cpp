#include "algorithms/rollout.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "algorithms/streams.h"
#include "base/error.h"

namespace reins {
namespace {

constexpr size_t kOverlongPromptTokens = 4;  // Kept of a masked prompt, since a batch has no empty ones.

void Append(std::vector<float>& column, size_t count, float value) { column.insert(column.end(), count, value); }

void AddSample(Response response, Reply reply, Rollout& rollout) {
  Batch& batch = rollout.batch;
  const size_t length = response.tokens.size();
  batch.per_sample[column::kReward].push_back(reply.feedback.reward);
  batch.per_sample[column::kSampleMask].push_back(reply.stop_reason ? 1 : 0);
  Append(batch.per_token[column::kTokenMask], length, 1);
  Append(batch.per_token[column::kWeightVersion], length, static_cast<float>(response.weight_version));
  std::vector<float>& log_probs = batch.per_token[column::kGenerationLogProb];
  log_probs.insert(log_probs.end(), response.log_probs.begin(), response.log_probs.end());
  batch.samples.push_back({static_cast<int32_t>(batch.prompts.size() - 1), std::move(response.tokens)});
  rollout.replies.push_back(std::move(reply));
}

}  // namespace

struct RolloutSource::Order {
  const PromptSource& source;
  std::span<const int64_t> rows;
  int64_t group_size;
  size_t groups_at_once;
  Sampling sampling;
  uint64_t key;
};

struct RolloutSource::Group {
  Prompt prompt;
  std::vector<Response> responses;
  std::vector<Reply> replies;
};

RolloutSource::RolloutSource(const PreparedJob& job, GenerationGroup& generation, uint64_t seed)
    : job_(job), generation_(generation), seed_(seed) {}

Rollout RolloutSource::ForTraining(int64_t step, std::span<const int64_t> rows, int64_t group_size, Timings& timings) {
  return Run({.source = *job_.train,
              .rows = rows,
              .group_size = group_size,
              .groups_at_once = rows.size(),
              .sampling = job_.config.policy.generation.sampling,
              .key = SubKey(StreamKey(seed_, Stream::kTrainingRollout), step)},
             timings);
}

Rollout RolloutSource::ForValidation(int64_t step, const ValidationConfig& config, Timings& timings) {
  const int64_t available = job_.validation->size();
  std::vector<int64_t> rows(std::min(available, config.max_samples.value_or(available)));
  std::iota(rows.begin(), rows.end(), 0);
  return Run({.source = *job_.validation,
              .rows = rows,
              .group_size = config.generations_per_prompt,
              .groups_at_once = static_cast<size_t>(config.batch_size),
              .sampling = job_.config.policy.generation.validation_sampling,
              .key = SubKey(StreamKey(seed_, Stream::kValidationRollout), step)},
             timings);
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
  for (size_t first = 0; first < groups.size(); first += order.groups_at_once) {
    Generate(order, first, std::span(groups).subspan(first, std::min(order.groups_at_once, groups.size() - first)),
             timings);
  }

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
  return rollout;
}

void RolloutSource::Generate(const Order& order, size_t first, std::span<Group> groups, Timings& timings) {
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
                        .key = SubKey(order.key, first + i),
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
    Grade(groups[place], static_cast<int64_t>(first + place) * order.group_size);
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
  std::vector<Feedback> feedback = job_.environment->Step(conversations);
  for (size_t i = 0; i < replies.size(); ++i) replies[i].feedback = std::move(feedback.at(i));
}

}  // namespace reins
