#include "algorithms/rollouts/rollout_algorithm.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <algorithm>

#include "algorithms/rollouts/rollout_metrics.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

// Other rewards, such as a sum of parts, can pass 1, and are no share of right answers.
bool GradesRightOrWrong(const JobConfig& config) {
  return std::ranges::all_of(
      config.environments, [](const auto& entry) { return std::holds_alternative<MathEnvConfig>(entry.second->kind); });
}

}  // namespace

RolloutAlgorithm::RolloutAlgorithm(const PreparedJob& job, const Groups& groups)
    : job_(job), groups_(groups), rollouts_(job, groups), watch_(job.config) {}

std::optional<Report> RolloutAlgorithm::Step(int64_t step, DataCursor& data, Timings& timings) {
  std::optional<StepSamples> samples = DrawSamples(config(), rollouts_, step, data, timings);
  if (!samples) return std::nullopt;
  Metrics& metrics = samples->metrics;
  metrics.merge(Learn(step, samples->rollout->batch, timings));

  std::string summary =
      absl::StrFormat("reward %.3f  length %.0f", metrics.at("reward"), metrics.at("mean_gen_tokens_per_sample"));
  if (config().rollout.max_rollout_turns > 1) {
    absl::StrAppendFormat(&summary, "  turns %.1f", metrics.at("avg_turns_per_sample"));
  }
  if (config().teacher) summary = absl::StrFormat("loss %.4f  %s", metrics.at("loss"), summary);
  if (config().rollout.async) absl::StrAppendFormat(&summary, "  age %.1f", metrics.at("avg_trajectory_age"));
  return Report{.metrics = std::move(metrics),
                .rollout = samples->rollout,
                .summary = summary,
                .notice = samples->notice,
                .warning = watch_.Review(*samples->rollout)};
}

std::vector<Report> RolloutAlgorithm::Validate(int64_t step, Timings& timings) {
  const auto rollout = std::make_shared<Rollout>(rollouts_.ForValidation(step, timings));
  const Metrics metrics = ValidationMetrics(*rollout, config());
  const std::string score = GradesRightOrWrong(config())
                                ? absl::StrFormat("accuracy %.1f%%", 100 * metrics.at("accuracy"))
                                : absl::StrFormat("reward %.3f", metrics.at("accuracy"));
  return {{metrics, rollout,
           absl::StrFormat("%s  length %.0f  %d samples", score, metrics.at("avg_length"), rollout->replies.size()),
           rollouts_.OverlongNotice(*rollout)}};
}

LoopSettings RolloutLoopSettings(const JobConfig& config) {
  const std::optional<DynamicSampling>& dynamic = config.rollout.dynamic_sampling;
  return {.rows_per_batch_key = absl::StrCat(AlgorithmName(config.algorithm), ".num_prompts_per_step"),
          .rows_per_batch = dynamic ? dynamic->prompts_per_batch : config.rollout.num_prompts_per_step,
          .validation_metrics = ValidationMetricNames(config)};
}

}  // namespace reins
