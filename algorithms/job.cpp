#include "algorithms/job.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "algorithms/checkpoints/checkpoint_policy.h"
#include "algorithms/loop.h"
#include "base/error.h"

namespace reins {
namespace {

void RequireEnoughRows(const PreparedJob& job, const LoopSettings& settings) {
  if (job.config.Trains() && job.data->TrainRows() < settings.rows_per_batch) {
    throw ConfigError(settings.rows_per_batch_key,
                      absl::StrCat("a step takes ", settings.rows_per_batch, " rows, but the training data has only ",
                                   job.data->TrainRows(), "; lower it, or add rows"));
  }
  if (job.config.loop.validation.Wanted() && job.data->ValidationRows() == 0) {
    throw ConfigError("data.validation", "there are no rows to validate on; name some, or raise split_validation_size");
  }
}

// A training metric is looked for after the first step instead, since which there are depends on much of the config.
void RequireTheRankingMetric(const PreparedJob& job, const LoopSettings& settings) {
  const std::optional<CheckpointMetric>& metric = job.config.checkpointing.metric;
  if (!job.config.checkpointing.enabled || !metric || !metric->from_validation) return;
  if (!job.config.loop.validation.Wanted()) return;  // Recipes inherit the name when they switch validation off.
  Metrics reported;
  for (const std::string& set : job.data->ValidationSets()) {
    for (const std::string& name : settings.validation_metrics) reported[ValidationName(set) + "/" + name] = 0;
  }
  if (!reported.contains(metric->logged_name)) RefuseMetric(*metric, reported);
}

}  // namespace

PreparedJob PrepareJob(const JobConfig& config, const ProgressSink& progress) {
  const AlgorithmEntry algorithm = FindAlgorithm(config.algorithm);
  PreparedJob job{.config = config, .model = OpenModel(config, ModelFiles::kWithoutWeights)};
  job.data = algorithm.open_data(config, job.model, progress);
  const LoopSettings settings = algorithm.loop_settings(config);
  RequireEnoughRows(job, settings);
  RequireTheRankingMetric(job, settings);
  job.steps = std::min(config.loop.max_num_steps, DataCursor(CursorSettings(job), {}).BatchesLeft());
  return job;
}

JobResult RunJob(const PreparedJob& job, const Launch& launch) { return Loop(job, launch).Run(); }

}  // namespace reins
