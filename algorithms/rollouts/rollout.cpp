#include "algorithms/rollouts/rollout.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <future>
#include <nlohmann/json.hpp>
#include <numeric>
#include <utility>

#include "algorithms/streams.h"
#include "base/error.h"
#include "base/parallel.h"
#include "base/pulse.h"

namespace reins {
namespace {

constexpr size_t kOverlongPromptTokens = 4;  // Kept of a masked prompt, since a batch has no empty ones.

void AddSample(Response response, Reply reply, Rollout& rollout) {
  Batch& batch = rollout.batch;
  batch.per_sample[column::kReward].push_back(reply.feedback.reward);
  for (const auto& [name, part] : reply.feedback.reward_parts) {
    batch.per_sample[name].resize(batch.samples.size());
    batch.per_sample[name].push_back(part);
  }
  batch.per_sample[column::kSampleMask].push_back(reply.stop_reason ? 1 : 0);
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

struct RolloutSource::Plan {
  const PromptSource& source;
  int64_t step;
  int64_t group_size;
  Sampling sampling;
  uint64_t key;
  size_t first_group = 0;
  bool urgent = false;
};

struct RolloutSource::Group {
  Prompt prompt;
  int64_t first_sample = 0;
  std::vector<Response> responses;
  std::vector<Reply> replies;
};

// The groups of one batch of rows.
struct RolloutSource::Order {
  int64_t step = 0;
  int64_t asked = 0;  // The step whose starting weights the generators had then.
  int64_t group_size = 0;
  uint64_t first_id = 0;
  std::vector<Group> groups;
  size_t missing = 0;
};

RolloutSource::RolloutSource(const PreparedJob& job, GenerationGroup& generation)
    : job_(job), data_(job.DataAs<PromptData>()), generation_(generation), lead_(job.config) {}

RolloutSource::~RolloutSource() = default;

std::optional<Rollout> RolloutSource::ForTraining(int64_t step, DataCursor& data, Timings& timings,
                                                  size_t first_group) {
  const std::optional<std::vector<int64_t>> rows = data.Next();
  if (!rows) return std::nullopt;
  UpdateWeights(step, timings);
  if (orders_.empty()) AddOrder(TrainingPlan(step, first_group), *rows, step, timings);
  OrderAhead(step, data, timings);

  Order& order = orders_.front();
  REINS_CHECK(order.step == step);
  Generate(order, timings);
  Rollout rollout = Assemble(order, step, timings);
  orders_.pop_front();
  return rollout;
}

Rollout RolloutSource::ForValidation(int64_t step, Timings& timings) {
  const ValidationConfig& config = job_.config.loop.validation;
  const int64_t available = data_.validation->size();
  std::vector<int64_t> rows(std::min(available, config.max_samples.value_or(available)));
  std::iota(rows.begin(), rows.end(), 0);
  const Plan plan{.source = *data_.validation,
                  .step = step,
                  .group_size = config.generations_per_prompt,
                  .sampling = job_.config.policy.generation.validation_sampling,
                  .key = SubKey(StreamKey(job_.config.loop.seed, Stream::kValidationRollout), step),
                  .urgent = true};
  UpdateWeights(step + 1, timings);
  Order& order = AddOrder(plan, rows, step + 1, timings);
  Generate(order, timings);
  Rollout rollout = Assemble(order, step + 1, timings);
  orders_.pop_back();
  return rollout;
}

std::string RolloutSource::OverlongNotice(const Rollout& rollout) const {
  const auto prompt = std::ranges::find(rollout.prompts, true, &Prompt::overlong);
  if (prompt == rollout.prompts.end()) return "";
  return absl::StrCat(prompt->row->Location(), " makes a prompt of ", prompt->tokens.size(),
                      " tokens, and data.max_input_seq_length is ", job_.config.data.max_input_seq_length,
                      ". Such prompts score 0, are not trained on, and are counted in num_overlong_prompts");
}

// To those that the step starts with. The time is logged even if they are there already, so that every step has one.
void RolloutSource::UpdateWeights(int64_t step, Timings& timings) {
  const auto update = [&] {
    const int64_t changes = lead_.ChangesBefore(step);
    if (std::exchange(changes_sent_, changes) != changes) generation_.UpdateWeights();
  };
  if (job_.config.rollout.async) {
    const auto timed = timings.Time(phase::kWeightSync);
    update();
  } else if (job_.config.cluster.generators > 0) {
    const auto preparing = timings.Time(phase::kPrepareGeneration);
    const auto transferring = timings.Time(phase::kWeightTransfer);
    update();
  } else {
    update();
  }
}

void RolloutSource::OrderAhead(int64_t step, const DataCursor& data, Timings& timings) {
  const int64_t farthest = std::min(lead_.FarthestStep(step), job_.config.loop.max_num_steps);
  for (int64_t next = orders_.back().step + 1; next <= farthest; ++next) {
    if (!ahead_) ahead_ = data;
    const std::optional<std::vector<int64_t>> rows = ahead_->Next();
    if (!rows) return;
    AddOrder(TrainingPlan(next), *rows, step, timings);
  }
}

RolloutSource::Plan RolloutSource::TrainingPlan(int64_t step, size_t first_group) const {
  return {.source = *data_.train,
          .step = step,
          .group_size = job_.config.rollout.num_generations_per_prompt,
          .sampling = job_.config.policy.generation.sampling,
          .key = SubKey(StreamKey(job_.config.loop.seed, Stream::kTrainingRollout), step),
          .first_group = first_group};
}

RolloutSource::Order& RolloutSource::AddOrder(const Plan& plan, std::span<const int64_t> rows, int64_t now,
                                              Timings& timings) {
  const auto timed = timings.Time(phase::kData);
  Order order{.step = plan.step,
              .asked = now,
              .group_size = plan.group_size,
              .first_id = std::exchange(next_id_, next_id_ + rows.size()),
              .groups = std::vector<Group>(rows.size())};
  ForEachInParallel(rows.size(), [&](size_t i) {
    order.groups[i] = {plan.source.At(rows[i]), static_cast<int64_t>(i) * plan.group_size,
                       std::vector<Response>(plan.group_size), std::vector<Reply>(plan.group_size)};
  });
  for (size_t i = 0; i < rows.size(); ++i) {
    const Prompt& prompt = order.groups[i].prompt;
    if (prompt.overlong) continue;
    ++order.missing;
    unsent_.push_back({.id = order.first_id + i,
                       .prompt = prompt.tokens,
                       .responses = static_cast<int32_t>(plan.group_size),
                       .max_new_tokens = static_cast<int32_t>(MostNewTokens(prompt, job_.config.policy.generation)),
                       .sampling = plan.sampling,
                       .key = SubKey(plan.key, plan.first_group + i),
                       .synthetic_lengths = prompt.synthetic_lengths,
                       .urgent = plan.urgent});
  }
  return orders_.emplace_back(std::move(order));
}

// Submits all that was ordered, and returns once that one order is graded. Groups of others may arrive meanwhile.
void RolloutSource::Generate(const Order& wanted, Timings& timings) {
  const auto timed = timings.Time(job_.config.rollout.async ? phase::kExposedGeneration : phase::kGeneration);
  if (!unsent_.empty()) generation_.Submit(std::exchange(unsent_, {}));

  // Grading runs beside the wait. The further it falls behind, the more groups it takes at once, and so the more cores.
  const auto grade = [this](const std::vector<Group*>& groups) {
    ForEachInParallel(groups.size(), [&](size_t i) { Grade(*groups[i]); });
  };
  std::vector<Group*> ungraded;
  std::future<void> grading;
  while (wanted.missing > 0) {
    ungraded.push_back(&Receive());
    if (grading.valid() && grading.wait_for(Seconds(0)) == std::future_status::ready) grading.get();
    if (!grading.valid()) grading = std::async(std::launch::async, grade, std::exchange(ungraded, {}));
  }
  const auto catching_up = timings.Time(phase::kReward);
  grade(ungraded);
  if (grading.valid()) grading.get();
}

RolloutSource::Group& RolloutSource::Receive() {
  GeneratedGroup generated = generation_.Next();
  const auto order = std::ranges::find_if(
      orders_, [&](const Order& open) { return generated.id - open.first_id < open.groups.size(); });
  REINS_CHECK(order != orders_.end() && std::ssize(generated.responses) == order->group_size);
  --order->missing;
  Group& group = order->groups[generated.id - order->first_id];
  group.responses = std::move(generated.responses);
  return group;
}

void RolloutSource::Grade(Group& group) const {
  std::vector<Reply>& replies = group.replies;
  for (size_t i = 0; i < replies.size(); ++i) replies[i].stop_reason = group.responses[i].stop_reason;
  if (job_.config.bench) {
    for (int64_t i = 0; i < std::ssize(replies); ++i)
      replies[i].feedback.reward = static_cast<float>((group.first_sample + i) % 2);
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

Rollout RolloutSource::Assemble(Order& order, int64_t now, Timings& timings) {
  const auto timed = timings.Time(phase::kData);
  size_t tokens = 0;
  for (const Group& group : order.groups) {
    for (const Response& response : group.responses) tokens += response.tokens.size();
  }
  Rollout rollout{.group_size = order.group_size};
  rollout.batch.per_token[column::kTokenMask].assign(tokens, 1);
  rollout.batch.per_token[column::kGenerationLogProb].reserve(tokens);
  for (Group& group : order.groups) {
    Tokens& prompt = rollout.batch.prompts.emplace_back(group.prompt.tokens);
    if (group.prompt.overlong) prompt.resize(std::min(prompt.size(), kOverlongPromptTokens));
    for (int64_t i = 0; i < order.group_size; ++i) {
      if (!group.prompt.overlong) group.replies[i].age = lead_.Age(group.responses[i].weight_version, order.asked, now);
      AddSample(std::move(group.responses[i]), std::move(group.replies[i]), rollout);
    }
    rollout.prompts.push_back(std::move(group.prompt));
  }
  FillRewardParts(rollout.batch);
  return rollout;
}

}  // namespace reins
