#include "algorithms/rollouts/rollout_source.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "algorithms/rollouts/batch_columns.h"
#include "algorithms/streams.h"
#include "base/error.h"

namespace reins {
namespace {

constexpr int64_t kOverlongPromptTokens = 4;  // Kept of a masked prompt, since a batch has no empty ones.

// Its advantages would all be 0.
void RequireRewardParts(const Rollout& rollout) {
  for (size_t i = 0; i < rollout.replies.size(); ++i) {
    const Reply& reply = rollout.replies[i];
    if (reply.ending != Ending::kTerminated || !reply.feedback.reward_parts.empty()) continue;
    const Row& row = *rollout.prompts[rollout.batch.samples[i].prompt].row;
    throw ConfigError("grpo.adv_estimator.name",
                      absl::StrCat("gdpo needs a reward with named parts, but env.", row.source->env_name,
                                   " gave a plain one for ", row.Location(), "; return parts, or use grpo"));
  }
}

}  // namespace

RolloutSource::RolloutSource(const PreparedJob& job, const Groups& groups)
    : job_(job),
      data_(job.DataAs<PromptData>()),
      generation_(*groups.generation),
      exchange_(job, groups),
      lead_(job.config) {}

std::optional<Rollout> RolloutSource::ForTraining(int64_t step, DataCursor& data, Timings& timings,
                                                  size_t first_group) {
  const std::optional<std::vector<int64_t>> rows = data.Next();
  if (!rows) return std::nullopt;
  UpdateWeights(step, timings);
  if (orders_.empty()) orders_.push_back(Open(step, TrainingDraw(step, first_group), *rows, step, timings));
  OrderAhead(step, data, timings);

  REINS_CHECK(orders_.front().step == step);
  Rollout rollout = Collect(orders_.front(), step, timings);
  orders_.pop_front();
  if (job_.config.advantages.estimator == Estimator::kGdpo && !job_.config.bench) RequireRewardParts(rollout);
  return rollout;
}

Rollout RolloutSource::ForValidation(int64_t step, Timings& timings) {
  const ValidationConfig& config = job_.config.loop.validation;
  const int64_t available = data_.validation->size();
  std::vector<int64_t> rows(std::min(available, config.max_samples.value_or(available)));
  std::iota(rows.begin(), rows.end(), 0);
  const Exchange::Draw draw{.source = *data_.validation,
                            .group_size = config.generations_per_prompt,
                            .sampling = job_.config.policy.generation.validation_sampling,
                            .key = SubKey(StreamKey(job_.config.loop.seed, SeedUse::kValidationRollout), step),
                            .urgent = true};
  UpdateWeights(step + 1, timings);
  return Collect(Open(step, draw, rows, step + 1, timings), step + 1, timings);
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
    orders_.push_back(Open(next, TrainingDraw(next), *rows, step, timings));
  }
}

Exchange::Draw RolloutSource::TrainingDraw(int64_t step, size_t first_group) const {
  return {.source = *data_.train,
          .group_size = job_.config.rollout.num_generations_per_prompt,
          .sampling = job_.config.policy.generation.sampling,
          .key = SubKey(StreamKey(job_.config.loop.seed, SeedUse::kTrainingRollout), step),
          .first_group = first_group};
}

RolloutSource::Order RolloutSource::Open(int64_t step, const Exchange::Draw& draw, std::span<const int64_t> rows,
                                         int64_t now, Timings& timings) {
  const auto timed = timings.Time(phase::kData);
  return {.step = step, .asked = now, .group_size = draw.group_size, .ticket = exchange_.Open(draw, rows)};
}

Rollout RolloutSource::Collect(const Order& order, int64_t now, Timings& timings) {
  Exchange::Samples samples = [&] {
    const auto timed = timings.Time(job_.config.rollout.async ? phase::kExposedGeneration : phase::kGeneration);
    return exchange_.Await(order.ticket, timings);
  }();

  const auto timed = timings.Time(phase::kData);
  int64_t tokens = 0;
  for (const Dialogue& dialogue : samples.dialogues) tokens += dialogue.length();
  Rollout rollout{.group_size = order.group_size};
  for (const char* name : {column::kTokenMask, column::kGenerationLogProb})
    rollout.batch.per_token[name].reserve(tokens);
  auto dialogue = samples.dialogues.begin();
  for (Topic& topic : samples.topics) {
    const Prompt& prompt = rollout.prompts.emplace_back(std::move(topic.prompt));
    const int64_t length = std::ssize(prompt.tokens);
    const int64_t kept = prompt.overlong ? std::min(length, kOverlongPromptTokens) : length;
    rollout.batch.AddPrompt({prompt.tokens.begin(), prompt.tokens.begin() + kept}, prompt.images);
    for (int64_t i = 0; i < order.group_size; ++i, ++dialogue) {
      const int64_t age = prompt.overlong ? 0 : lead_.Age(dialogue->weight_version(), order.asked, now);
      std::move(*dialogue).AddTo(rollout);
      rollout.replies.back().age = age;
    }
  }
  FillSampleColumns(rollout.batch);
  return rollout;
}

}  // namespace reins
