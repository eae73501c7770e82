#include "algorithms/checkpoints/checkpoint_policy.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <vector>

#include "base/error.h"

namespace reins {
namespace {

void KeepFirst(const std::vector<int64_t>& steps, int64_t count, std::set<int64_t>& kept) {
  kept.insert(steps.begin(), steps.begin() + std::min<int64_t>(count, std::ssize(steps)));
}

}  // namespace

bool SaveIsPeriodic(const CheckpointingConfig& config, int64_t step) {
  return step % config.save_period == 0 || (config.ft_save_period && step % *config.ft_save_period == 0);
}

std::set<int64_t> StepsToKeep(const CheckpointingConfig& config,
                              const std::map<int64_t, std::optional<double>>& values) {
  std::vector<int64_t> steps;  // The newest first.
  for (auto entry = values.rbegin(); entry != values.rend(); ++entry) steps.push_back(entry->first);
  if (!config.keep_top_k && !config.ft_keep_latest_k) return {steps.begin(), steps.end()};

  std::set<int64_t> kept;
  KeepFirst(steps, std::max<int64_t>(config.ft_keep_latest_k.value_or(1), 1), kept);
  std::erase_if(steps, [&](int64_t step) { return step % config.save_period != 0; });
  if (config.metric) {
    const double sign = config.metric->higher_is_better ? 1 : -1;
    std::ranges::stable_sort(steps, std::greater(), [&](int64_t step) {
      const std::optional<double>& value = values.at(step);
      return value ? std::optional(sign * *value) : std::nullopt;
    });
  }
  KeepFirst(steps, config.keep_top_k.value_or(INT64_MAX), kept);
  return kept;
}

void RefuseMetric(const CheckpointMetric& metric, const Metrics& reported) {
  const std::string prefix = metric.from_validation ? "validation/" : "train/";
  std::vector<std::string> names;
  for (const auto& [name, value] : reported) {
    if (name.starts_with(prefix)) {
      names.push_back((metric.from_validation ? "val:" : "train:") + name.substr(prefix.size()));
    } else if (metric.from_validation) {
      names.push_back("val:" + absl::StrReplaceAll(name, {{"/", "_"}}));
    }
  }
  throw ConfigError("checkpointing.metric_name", absl::StrCat("this job does not report ", metric.name,
                                                              "; use null, or one of ", absl::StrJoin(names, ", ")));
}

double ValidationInSteps(const JobConfig& config, int64_t validation_rows, int64_t sets) {
  const ValidationConfig& validation = config.loop.validation;
  const double rows =
      std::min(static_cast<double>(validation_rows),
               static_cast<double>(validation.max_samples.value_or(validation_rows)) * static_cast<double>(sets));
  if (!config.Generates()) return rows / static_cast<double>(config.RowsPerStep());
  // However few its samples, it lasts as long as its longest response.
  const double samples = rows * static_cast<double>(validation.generations_per_prompt);
  return std::max(samples / static_cast<double>(config.rollout.SamplesPerStep()), 1.0);
}

void Forecast::Add(Seconds time) {
  constexpr size_t kRemembered = 16;
  recent_.push_back(time);
  if (recent_.size() > kRemembered) recent_.pop_front();
}

Seconds Forecast::Or(Seconds guess) const { return recent_.empty() ? guess : std::ranges::max(recent_); }

}  // namespace reins
