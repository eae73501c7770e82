#include "algorithms/job.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "algorithms/loop.h"
#include "algorithms/streams.h"
#include "base/error.h"
#include "data/dataset.h"
#include "data/prompt_source.h"
#include "environments/environment.h"

namespace reins {
namespace {

// Most data passes at its first row. The others tried are spread evenly, in case the file is sorted by length.
void RequireAPromptThatFits(const PromptSource& prompts, const char* use, int64_t limit) {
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

void OpenTextData(PreparedJob& job, const LoopSettings& settings, const ProgressSink& progress) {
  const JobConfig& config = job.config;
  JobData data = OpenData(config.data);
  if (std::ssize(data.train) < settings.rows_per_step) {
    throw ConfigError(settings.rows_per_step_key,
                      absl::StrCat("a step takes ", settings.rows_per_step, " rows, but the training data has only ",
                                   data.train.size(), "; lower it, or add rows"));
  }
  if (settings.validation.Wanted() && data.validation.empty()) {
    throw ConfigError("data.validation", "there are no rows to validate on; name some, or raise split_validation_size");
  }
  job.environment = MakeEnvironment(config.env);
  ReviewTruths(data, *job.environment, progress);

  job.train = MakeTextPrompts(std::move(data.train), job.model, config);
  job.validation = MakeTextPrompts(std::move(data.validation), job.model, config);
  RequireAPromptThatFits(*job.train, "training", config.data.max_input_seq_length);
  if (settings.validation.Wanted()) {
    RequireAPromptThatFits(*job.validation, "validation", config.data.max_input_seq_length);
  }
}

}  // namespace

PreparedJob PrepareJob(const JobConfig& config, const ProgressSink& progress) {
  const LoopSettings settings = FindAlgorithm(config.algorithm).loop_settings(config);
  PreparedJob job{.config = config, .model = OpenModel(config, ModelFiles::kWithoutWeights)};
  if (config.bench) {
    const uint64_t key = StreamKey(settings.seed, Stream::kSyntheticPrompts);
    job.train = MakeSyntheticPrompts(*config.bench, job.model.shape.vocab, key);
    job.validation = MakeSyntheticPrompts({.steps = 0}, job.model.shape.vocab, key);
  } else {
    OpenTextData(job, settings, progress);
  }
  // By division, since either limit may be huge.
  const int64_t steps_per_epoch = job.train->size() / settings.rows_per_step;
  job.steps = settings.max_epochs > settings.max_steps / steps_per_epoch ? settings.max_steps
                                                                         : settings.max_epochs * steps_per_epoch;
  return job;
}

JobResult RunJob(const PreparedJob& job, const Groups& groups, const Clock& clock, const std::atomic<bool>& stop,
                 const ProgressSink& progress) {
  return Loop(job, groups, clock, stop, progress).Run();
}

}  // namespace reins
