#include "algorithms/rollouts/prompt_data.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <array>
#include <utility>

#include "algorithms/rollouts/reward_model.h"
#include "algorithms/streams.h"
#include "data/length_limit.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

using Truths = std::map<std::string, std::vector<std::string>>;  // By environment.

void RequireAPromptThatFits(const PromptSource& prompts, const std::string& use, int64_t limit) {
  const auto measure = [&](int64_t index) {
    const Prompt prompt = prompts.At(std::array{index}).front();
    return RowLength{.tokens = prompt.tokens.size(), .overlong = prompt.overlong};
  };
  RequireARowThatFits(prompts.size(), measure, use + " prompts", limit);
}

// Those of some rows, spread over the set, so that start-up does not grow with it.
void SampleTruths(const Dataset& rows, Truths& truths) {
  constexpr int64_t kMostRows = 1000;
  constexpr int64_t kRowsAtOnce = 100;  // They may hold images.
  const int64_t count = std::min(rows.size(), kMostRows);
  for (int64_t first = 0; first < count; first += kRowsAtOnce) {
    std::vector<int64_t> indices;
    for (int64_t i = first; i < std::min(first + kRowsAtOnce, count); ++i) indices.push_back(i * rows.size() / count);
    for (const auto& row : rows.At(indices)) truths[row->source->env_name].push_back(row->ground_truth);
  }
}

void ReviewTruths(const JobData& rows, const PromptData& data) {
  Truths truths;
  SampleTruths(rows.train, truths);
  SampleTruths(rows.validation, truths);
  for (const auto& [name, environment] : data.environments) {
    if (const std::optional<std::string> notice = environment->ReviewTruths(truths[name])) data.notices->Post(*notice);
  }
}

// Returns their tool definitions.
std::map<std::string, std::string> StartEnvironments(const JobConfig& config, PromptData& data) {
  std::map<std::string, std::string> tools;
  for (const auto& [name, environment] : config.environments) {
    if (std::holds_alternative<RewardModelEnvConfig>(environment->kind)) continue;
    data.environments[name] = MakeEnvironment(*environment, std::bind_front(&Notices::Post, data.notices));
    tools[name] = data.environments[name]->Tools();
  }
  return tools;
}

}  // namespace

void Notices::Post(const std::string& line) {
  const std::lock_guard lock(mutex_);
  lines_.push_back(line);
}

void Notices::Show() {
  std::unique_lock lock(mutex_);
  const std::vector<std::string> lines = std::exchange(lines_, {});
  lock.unlock();
  for (const std::string& line : lines) progress_(line);
}

std::string PromptData::TrainFingerprint() const { return Fingerprint(train_rows); }

std::shared_ptr<const OpenedData> OpenPromptData(const JobConfig& config, const Model& model,
                                                 const ProgressSink& progress) {
  const auto data = std::make_shared<PromptData>();
  data->notices = std::make_shared<Notices>(progress);
  if (config.bench) {
    const uint64_t key = StreamKey(config.loop.seed, SeedUse::kSyntheticPrompts);
    data->train = MakeSyntheticPrompts(*config.bench, model.shape.vocab, key);
    data->validation = MakeSyntheticPrompts({.steps = 0}, model.shape.vocab, key);
    return data;
  }

  // What a program printed may say why it did not start.
  const absl::Cleanup show = [&] { data->notices->Show(); };
  if (model.reward) CheckRewardTemplate(*model.reward, *FindEnvironment<RewardModelEnvConfig>(config));
  JobData rows = OpenData(config);
  const std::map<std::string, std::string> tools = StartEnvironments(config, *data);
  ReviewTruths(rows, *data);
  data->train_rows = rows.train;
  data->train = MakeTextPrompts(std::move(rows.train), model, config, tools);
  data->validation = MakeTextPrompts(std::move(rows.validation), model, config, tools);
  RequireAPromptThatFits(*data->train, "training", config.data.max_input_seq_length);
  if (config.loop.validation.Wanted()) {
    RequireAPromptThatFits(*data->validation, "validation", config.data.max_input_seq_length);
  }
  return data;
}

bool HasUsersEnvironment(const JobConfig& config) {
  return FindEnvironment<CommandEnvConfig>(config) != nullptr || FindEnvironment<ServiceEnvConfig>(config) != nullptr;
}

}  // namespace reins
