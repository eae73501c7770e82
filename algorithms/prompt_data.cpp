#include "algorithms/prompt_data.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "algorithms/streams.h"
#include "base/error.h"

namespace reins {
namespace {

// Most data passes at its first row. The others tried are spread evenly, in case the file is sorted by length.
void RequireAPromptThatFits(const PromptSource& prompts, const char* use, int64_t limit) {
  if (prompts.size() == 0) return;
  constexpr int64_t kMostTried = 1000;
  const int64_t tried = std::min(prompts.size(), kMostTried);
  size_t shortest = SIZE_MAX;
  for (int64_t i = 0; i < tried; ++i) {
    const Prompt prompt = prompts.At(i * prompts.size() / tried);
    if (!prompt.overlong) return;
    shortest = std::min(shortest, prompt.tokens.size());
  }
  throw ConfigError("data.max_input_seq_length",
                    absl::StrCat("all ", tried, " ", use, " prompts", tried < prompts.size() ? " that were tried" : "",
                                 " reach the limit of ", limit, " tokens, so all would be masked. The shortest has ",
                                 shortest, ": raise this and policy.max_total_sequence_length above that"));
}

void ReviewTruths(const JobData& data, const Environment& environment, const ProgressSink& progress) {
  std::vector<std::string> truths;
  for (const Dataset* rows : {&data.train, &data.validation}) {
    for (const auto& row : *rows) truths.push_back(row->ground_truth);
  }
  if (const std::optional<std::string> notice = environment.ReviewTruths(truths)) progress(*notice);
}

}  // namespace

std::string PromptData::TrainFingerprint() const { return Fingerprint(train_rows); }

std::shared_ptr<const OpenedData> OpenPromptData(const JobConfig& config, const Model& model,
                                                 const ProgressSink& progress) {
  const auto data = std::make_shared<PromptData>();
  if (config.bench) {
    const uint64_t key = StreamKey(config.loop.seed, Stream::kSyntheticPrompts);
    data->train = MakeSyntheticPrompts(*config.bench, model.shape.vocab, key);
    data->validation = MakeSyntheticPrompts({.steps = 0}, model.shape.vocab, key);
    return data;
  }

  JobData rows = OpenData(config.data);
  data->environment = MakeEnvironment(config.env);
  ReviewTruths(rows, *data->environment, progress);
  data->train_rows = rows.train;
  data->train = MakeTextPrompts(std::move(rows.train), model, config);
  data->validation = MakeTextPrompts(std::move(rows.validation), model, config);
  RequireAPromptThatFits(*data->train, "training", config.data.max_input_seq_length);
  if (config.loop.validation.Wanted()) {
    RequireAPromptThatFits(*data->validation, "validation", config.data.max_input_seq_length);
  }
  return data;
}

}  // namespace reins
