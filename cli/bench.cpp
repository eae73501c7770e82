#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>

#include "algorithms/checks/history.h"
#include "base/clock.h"
#include "base/error.h"
#include "cli/command.h"
#include "cli/run_here.h"
#include "spec/config/job_config.h"
#include "spec/training.h"

namespace reins {
namespace {

constexpr std::string_view kTimingPrefix = "timing/train/";
constexpr const char* kStepTime = "timing/train/total_step_time";

const Seconds kLaunch = WallClock().Now();

struct Report {
  std::string device;
  double first_token_seconds = 0;
  std::vector<double> each_step_seconds;
  double step_seconds = 0;
  Metrics phase_seconds;
  Metrics usage;  // TrainingGroup::Usage after the last step.
};

std::vector<Metrics> ReadSteps(const std::filesystem::path& log_folder) {
  std::vector<Metrics> steps;
  for (const auto& [name, series] : checks::ReadHistory(log_folder)) {
    for (const auto& [step, value] : series) {
      steps.resize(std::max<size_t>(steps.size(), step));
      steps.at(step - 1)[name] = value;
    }
  }
  return steps;
}

Metrics Under(std::string_view prefix, const Metrics& metrics) {
  Metrics found;
  for (const auto& [name, value] : metrics) {
    if (name.starts_with(prefix)) found[name.substr(prefix.size())] = value;
  }
  return found;
}

// The step in the middle by time, or the mean of the two there, so that the phases are those of the time reported.
Metrics MedianStep(std::vector<Metrics> steps) {
  std::ranges::sort(steps, {}, [](const Metrics& step) { return step.at(kStepTime); });
  Metrics median;
  for (const size_t middle : {(steps.size() - 1) / 2, steps.size() / 2}) {
    for (const auto& [name, value] : steps[middle]) median[name] += value / 2;
  }
  return median;
}

void Summarize(const std::vector<Metrics>& steps, Report& report) {
  for (const Metrics& step : steps) report.each_step_seconds.push_back(step.at(kStepTime));
  // The first step warms up, so it counts only if there is no other.
  Metrics median = MedianStep({steps.begin() + (steps.size() > 1 ? 1 : 0), steps.end()});
  report.step_seconds = median.extract(kStepTime).mapped();
  report.phase_seconds = Under(kTimingPrefix, median);
  report.phase_seconds.erase("valid_tokens_per_sec_per_gpu");  // NeMo RL files this rate among the timings.
  report.usage = Under("engine/", steps.back());
}

void PrintJson(const Report& report) {
  Json json = {{"device", report.device},
               {"step_seconds", report.step_seconds},
               {"phase_seconds", report.phase_seconds},
               {"each_step_seconds", report.each_step_seconds},
               {"first_token_seconds", report.first_token_seconds}};
  for (const auto& [name, count] : report.usage) json[name] = static_cast<int64_t>(count);
  std::cout << json.dump(2) << '\n';
}

void PrintTable(const Report& report) {
  const auto row = [](const std::string& name, double value, const char* unit) {
    std::cout << absl::StrFormat("%-34s %8.3f %s\n", name, value, unit);
  };
  std::cout << report.device << '\n';
  row(report.each_step_seconds.size() > 1 ? "Median step after the first" : "Only step, with warm-up",
      report.step_seconds, "s");
  for (const auto& [phase, seconds] : report.phase_seconds) row("  " + phase, seconds, "s");
  row("Launch to first token", report.first_token_seconds, "s");
  row("Peak memory", report.usage.at("peak_memory_bytes") / (1 << 30), "GiB");
}

int Bench(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  if (!config.bench) {
    throw ConfigError("bench", recipe.config.string() + " has no such section; see configs/bench/short.yaml for one");
  }

  const proto::Job job = RunHere(config, arguments);
  if (job.state() != proto::Job::FINISHED) throw Error("the benchmark was stopped before its last step");
  Report report{job.progress().device(), job.progress().first_token_at() - kLaunch.count()};
  Summarize(ReadSteps(job.progress().log_folder()), report);
  if (arguments.Has("--json")) {
    PrintJson(report);
  } else {
    PrintTable(report);
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "bench",
    .summary = "Time the steps of a synthetic workload",
    .example = "reins bench configs/bench/short.yaml bench.steps=6 --json",
    .parameters = RunParameters({{"--json", "Print the figures as JSON", Parameter::kFlag}}),
    .run = Bench,
});

}  // namespace
}  // namespace reins
