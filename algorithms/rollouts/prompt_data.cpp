#include "algorithms/rollouts/prompt_data.h"

#include "algorithms/streams.h"
#include "data/length_limit.h"

namespace reins {
namespace {

void RequireAPromptThatFits(const PromptSource& prompts, const std::string& use, int64_t limit) {
  const auto measure = [&](int64_t index) {
    const Prompt prompt = prompts.At(index);
    return RowLength{.tokens = prompt.tokens.size(), .overlong = prompt.overlong};
  };
  RequireARowThatFits(prompts.size(), measure, use + " prompts", limit);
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
