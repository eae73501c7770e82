#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>

#include "spec/config/sections.h"

namespace reins::config {
namespace {

int64_t ReadDuration(const Setting& setting) {
  constexpr const char* kAdvice = R"(use days, hours, minutes and seconds, in quotes, as in "00:03:45:00")";
  constexpr std::array<int64_t, 4> kSeconds{86400, 3600, 60, 1};
  // YAML reads 10:00:00:00 as a number in base 60, which is not that many seconds.
  if (!setting.PeekText()) setting.Reject(kAdvice);
  std::string text;
  setting.Read(text);
  const std::vector<std::string> fields = absl::StrSplit(text, ':');
  if (fields.size() != kSeconds.size()) setting.Reject(kAdvice);
  int64_t seconds = 0;
  for (size_t i = 0; i < fields.size(); ++i) {
    int32_t count = 0;
    if (!std::ranges::all_of(fields[i], absl::ascii_isdigit) || !absl::SimpleAtoi(fields[i], &count)) {
      setting.Reject(kAdvice);
    }
    seconds += count * kSeconds[i];
  }
  return seconds;
}

std::string DefaultMetric(const JobConfig& job) {
  if (!job.UsesPairs()) return job.Generates() ? "val:accuracy" : "val:val_loss";
  const bool holds_out =
      std::ranges::any_of(job.data.train, [](const auto& entry) { return entry.split_validation_size > 0; });
  return absl::StrCat("val:validation-", holds_out ? "default" : job.data.validation.front().set_name, "_loss");
}

// DPO and RM join a set's name and a metric with an underscore, which either may hold too.
std::string LoggedValidationName(const std::string& metric, const DataConfig& data) {
  std::string prefix = metric.starts_with("validation-default_") ? "validation-default" : "";
  for (const DatasetConfig& entry : data.validation) {
    const std::string candidate = "validation-" + entry.set_name;
    if (metric.starts_with(candidate + "_") && candidate.size() > prefix.size()) prefix = candidate;
  }
  return prefix.empty() ? "validation/" + metric : prefix + "/" + metric.substr(prefix.size() + 1);
}

CheckpointMetric ParseMetric(const Setting& setting, const std::string& name, const DataConfig& data) {
  const std::string metric = name.substr(name.find(':') + 1);
  if (metric.empty() || (!name.starts_with("train:") && !name.starts_with("val:"))) {
    setting.Reject("use null, train:<metric> or val:<metric>, as in train:loss");
  }
  if (name.starts_with("train:")) return {.name = name, .logged_name = "train/" + metric, .from_validation = false};
  return {.name = name, .logged_name = LoggedValidationName(metric, data)};
}

std::optional<CheckpointMetric> ReadMetric(const Setting& checkpointing, const JobConfig& job) {
  std::optional<std::string> name;
  if (job.loop.validation.Wanted()) name = DefaultMetric(job);
  checkpointing["metric_name"].Read(name);
  if (!name) return std::nullopt;
  CheckpointMetric metric = ParseMetric(checkpointing["metric_name"], *name, job.data);
  metric.higher_is_better = !name->ends_with("loss");
  checkpointing["higher_is_better"].Read(metric.higher_is_better);
  return metric;
}

}  // namespace

void ReadCheckpointing(const Setting& checkpointing, JobConfig& job) {
  CheckpointingConfig& config = job.checkpointing;
  const Setting deadline = checkpointing["checkpoint_must_save_by"];
  checkpointing["enabled"].Read(config.enabled);
  if (!config.enabled) {
    if (deadline.HasValue()) {
      deadline.Reject("the run would stop with nothing saved; use null, or checkpointing.enabled=true");
    }
    return;
  }
  config.checkpoint_dir =
      checkpointing["checkpoint_dir"].ReadOutputFolder(absl::StrCat("results/", AlgorithmName(job.algorithm)));
  checkpointing["save_period"].Read(config.save_period, kOneOrMore);
  checkpointing["keep_top_k"].Read(config.keep_top_k, WholeRange{.least = 0});
  checkpointing["ft_save_period"].Read(config.ft_save_period, kOneOrMore);
  checkpointing["ft_keep_latest_k"].Read(config.ft_keep_latest_k, WholeRange{.least = 0});
  checkpointing["save_optimizer"].Read(config.save_optimizer);
  checkpointing["save_consolidated"].Read(config.save_consolidated);
  checkpointing["allow_changes"].Read(config.allow_changes);
  if (deadline.HasValue()) config.must_save_by_seconds = ReadDuration(deadline);
  config.metric = ReadMetric(checkpointing, job);
}

}  // namespace reins::config
