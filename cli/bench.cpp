#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <span>

#include "algorithms/checks/history.h"
#include "algorithms/timings.h"
#include "base/clock.h"
#include "base/error.h"
#include "base/memory_size.h"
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
  std::string method;  // Which steps `step_seconds` is of.
  double step_seconds = 0;
  double mean_of_all_steps_seconds = 0;
  Metrics phase_seconds;
  std::optional<double> trajectory_age;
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

Metrics MeanStep(std::span<const Metrics> steps) {
  Metrics mean;
  for (const Metrics& step : steps) {
    for (const auto& [name, value] : step) mean[name] += value / static_cast<double>(steps.size());
  }
  return mean;
}

// The step in the middle by time, or the mean of the two there, so that the phases are those of the time reported.
Metrics SynchronousStep(std::vector<Metrics> steps, std::string& method) {
  // The first step warms up, so it counts only if there is no other.
  method = steps.size() > 1 ? "Median step after the first" : "Only step, with warm-up";
  if (steps.size() > 1) steps.erase(steps.begin());
  std::ranges::sort(steps, {}, [](const Metrics& step) { return step.at(kStepTime); });
  return MeanStep(std::span(steps).subspan((steps.size() - 1) / 2, 2 - (steps.size() % 2)));
}

// The first step fills the pipeline and the last `age` ask for nothing, while each of the others asks for a step's
// responses and trains on a step's. Those that were asked for together finish together, so the waits come in cycles of
// `age` + 1 steps, of which most wait for nothing. Only a mean over whole cycles pays for all that it trains on.
Metrics AsynchronousStep(std::span<const Metrics> steps, int64_t age, std::string& method) {
  const int64_t cycle = age + 1;
  const int64_t last = std::ssize(steps) - age;
  const int64_t count = (last - 1) / cycle * cycle;
  if (count <= 0) {
    std::cerr << "A steady state at this age takes bench.steps=" << 2 * cycle << " or more\n";
    method = "Mean step, with filling and draining";
    return MeanStep(steps);
  }
  method = absl::StrFormat("Mean of steps %d to %d", last - count + 1, last);
  return MeanStep(steps.subspan(last - count, count));
}

void Summarize(const std::vector<Metrics>& steps, const std::optional<AsyncConfig>& async, Report& report) {
  for (const Metrics& step : steps) report.each_step_seconds.push_back(step.at(kStepTime));
  report.mean_of_all_steps_seconds = MeanStep(steps).at(kStepTime);
  Metrics typical = async ? AsynchronousStep(steps, async->max_trajectory_age_steps, report.method)
                          : SynchronousStep(steps, report.method);
  report.step_seconds = typical.extract(kStepTime).mapped();
  report.phase_seconds = Under(kTimingPrefix, typical);
  report.phase_seconds.erase("valid_tokens_per_sec_per_gpu");  // NeMo RL files this rate among the timings.
  report.phase_seconds.erase(phase::kWeightTransfer);          // It is all of the phase that it falls within.
  if (async) report.trajectory_age = typical.at("train/avg_trajectory_age");
  report.usage = Under("engine/", steps.back());
}

void PrintJson(const Report& report) {
  Json json = {{"device", report.device},
               {"step_seconds", report.step_seconds},
               {"method", report.method},
               {"phase_seconds", report.phase_seconds},
               {"each_step_seconds", report.each_step_seconds},
               {"mean_of_all_steps_seconds", report.mean_of_all_steps_seconds},
               {"first_token_seconds", report.first_token_seconds}};
  if (report.trajectory_age) json["avg_trajectory_age"] = *report.trajectory_age;
  for (const auto& [name, count] : report.usage) json[name] = static_cast<int64_t>(count);
  std::cout << json.dump(2) << '\n';
}

void PrintTable(const Report& report) {
  const auto row = [](const std::string& name, double value, const char* unit) {
    std::cout << absl::StrFormat("%-36s %8.3f %s\n", name, value, unit);
  };
  std::cout << report.device << '\n';
  row(report.method, report.step_seconds, "s");
  for (const auto& [phase, seconds] : report.phase_seconds) row("  " + phase, seconds, "s");
  if (report.trajectory_age) {
    row("Mean age of samples", *report.trajectory_age, "steps");
    row("Mean of all steps", report.mean_of_all_steps_seconds, "s");
  }
  row("Launch to first token", report.first_token_seconds, "s");
  row("Peak memory", report.usage.at("peak_memory_bytes") / kGiB, "GiB");
}

int Bench(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  if (!config.bench) {
    throw ConfigError("bench", recipe.config.string() +
                                   " has no such section; use `reins run` for it, or a recipe such as bench/short");
  }

  const proto::Job job = RunHere(config, arguments);
  if (job.state() != proto::Job::FINISHED) throw Error("the benchmark was stopped before its last step");
  Report report{job.progress().device(), job.progress().first_token_at() - kLaunch.count()};
  Summarize(ReadSteps(job.progress().log_folder()), config.rollout.async, report);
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
    .details = "The recipe's bench section gives the model's shape and the lengths. Weights are random, so nothing is "
               "downloaded.",
    .example = "reins bench bench/short  # A 1.5B model; it needs a GPU of 80 GB\n"
               "reins bench bench/short bench.steps=6 --json",
    .parameters = RunParameters({{"--json", "Print the figures as JSON", Parameter::kFlag}}),
    .run = Bench,
});

}  // namespace
}  // namespace reins
