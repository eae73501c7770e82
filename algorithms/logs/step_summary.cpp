#include "algorithms/logs/step_summary.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>

#include <cmath>

#include "algorithms/timings.h"

namespace reins {
namespace {

double ValueOrZero(const Metrics& line, const std::string& name) {
  const auto found = line.find(name);
  return found == line.end() ? 0 : found->second;
}

double SecondsIn(const Metrics& line, const char* phase) {
  return ValueOrZero(line, absl::StrCat("timing/train/", phase));
}

std::string WithCommas(double value) {
  std::string digits = absl::StrFormat("%.0f", value);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, 1, ',');
  return digits;
}

std::string FormatDuration(Seconds time) {
  const int64_t seconds = std::llround(time.count());
  if (seconds < 60) return absl::StrCat(seconds, "s");
  if (seconds < 3600) return absl::StrFormat("%dm %02ds", seconds / 60, seconds % 60);
  return absl::StrFormat("%dh %02dm", seconds / 3600, seconds / 60 % 60);
}

}  // namespace

Metrics Throughput(const Metrics& line, int64_t samples, const JobConfig& config) {
  Metrics rates;
  const auto add_per_device = [&](const std::string& name, double amount, double seconds, int64_t devices) {
    if (seconds > 0) rates[name + "_per_sec_per_gpu"] = amount / seconds / static_cast<double>(devices);
  };
  const auto add = [&](const std::string& name, double amount, double seconds, int64_t devices) {
    if (seconds > 0) rates[name + "_per_sec"] = amount / seconds;
    add_per_device(name, amount, seconds, devices);
  };
  const int64_t trainers = config.cluster.Trainers();
  const int64_t workers = trainers + config.cluster.generators;
  const int64_t generators = config.cluster.generators > 0 ? config.cluster.generators : trainers;
  const double tokens = ValueOrZero(line, "train/total_num_tokens");
  const double total = SecondsIn(line, phase::kTotal);
  const double training = SecondsIn(line, phase::kTraining);
  const double log_probs = SecondsIn(line, phase::kLogProbs);
  // An asynchronous step's wait, which may be none, says nothing of how long its responses took.
  const double generation = config.rollout.async ? total : SecondsIn(line, phase::kGeneration);
  add("performance/samples", static_cast<double>(samples), total, workers);
  add("performance/tokens", tokens, total, workers);
  add("performance/generation_tokens", tokens, generation, generators);
  add("performance/training_worker_group_tokens", tokens, training + log_probs, trainers);
  add_per_device("performance/policy_training_tokens", tokens, training, trainers);
  add_per_device("performance/policy_and_reference_logprobs_tokens", tokens, log_probs, trainers);
  add_per_device("timing/train/valid_tokens", ValueOrZero(line, "train/global_valid_toks"), total, workers);
  return rates;
}

std::string ProgressLine(int64_t step, int64_t steps, const std::string& summary, const Metrics& line, Seconds left) {
  // Without validation and saving, so that the figures of one step can be compared with the next's.
  const double seconds =
      SecondsIn(line, phase::kTotal) - SecondsIn(line, phase::kCheckpointing) - ValueOrZero(line, kValidationSeconds);
  const double rate = seconds > 0 ? ValueOrZero(line, "train/total_num_tokens") / seconds : 0;
  return absl::StrFormat("step %d/%d  %s  %s tokens/s  %.2f s/step  %s left", step, steps, summary, WithCommas(rate),
                         seconds, FormatDuration(left));
}

std::string EndLine(const JobResult& result, Seconds time) {
  return absl::StrCat(
      result.outcome == Outcome::kFinished ? "Finished" : "Stopped",
      result.steps > 0 ? absl::StrCat(" at step ", result.steps, ",") : "", " after ", FormatDuration(time),
      result.outcome == Outcome::kDeadline ? ", since another step might miss checkpointing.checkpoint_must_save_by"
                                           : "");
}

}  // namespace reins
