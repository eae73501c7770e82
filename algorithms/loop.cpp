#include "algorithms/loop.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <utility>

#include "algorithms/rollout.h"
#include "algorithms/sample_log.h"
#include "algorithms/step_summary.h"
#include "base/error.h"
#include "data/model_export.h"

namespace reins {
namespace {

void AddUnder(const std::string& prefix, const Metrics& metrics, Metrics& line) {
  for (const auto& [name, value] : metrics) line[prefix + name] = value;
}

}  // namespace

Loop::Loop(const PreparedJob& job, const Groups& groups, const Clock& clock, const std::atomic<bool>& stop,
           const ProgressSink& progress)
    : job_(job),
      policy_(*groups.policy),
      clock_(clock),
      stop_(stop),
      progress_(progress),
      settings_(FindAlgorithm(job.config.algorithm).loop_settings(job.config)),
      algorithm_(FindAlgorithm(job.config.algorithm).make(job, groups)),
      order_(job.train->size(), settings_.rows_per_step, job.config.data.shuffle && !job.config.bench, settings_.seed),
      log_(job.config),
      result_{.log_folder = log_.path()} {}

JobResult Loop::Run() {
  const Seconds start = clock_.Now();
  progress_("Logging to " + log_.path().string());
  try {
    RunSteps();
    log_.WaitForSamples();
  } catch (const std::exception& failure) {
    try {
      log_.SetStatus("failed", result_.steps, failure.what());
    } catch (const Error& second_failure) {
      progress_(second_failure.what());  // It must not hide the first.
    }
    throw;
  }
  const bool stopped = result_.outcome == Outcome::kStopped;
  log_.SetStatus(stopped ? "stopped" : "finished", result_.steps);
  progress_(absl::StrCat(stopped ? "Stopped" : "Finished", " at step ", result_.steps, ", after ",
                         FormatDuration(clock_.Now() - start)));
  if (!result_.model_folder.empty()) progress_("The trained model is in " + result_.model_folder.string());
  return result_;
}

void Loop::RunSteps() {
  if (settings_.validation.at_start && !stop_) {
    const Metrics line = Validate(0);
    log_.AddMetrics(0, line);
    AnnounceValidation(0, line);
    if (ReachesGoal(line)) return;
  }
  if (stop_) {
    result_.outcome = Outcome::kStopped;
    return;
  }
  for (int64_t step = 1; step <= job_.steps && RunStep(step);) ++step;
}

// Returns whether the run goes on.
bool Loop::RunStep(int64_t step) {
  Timings timings(clock_);
  Metrics line;
  Report report;
  bool ends = false;
  {
    const auto timed = timings.Time(phase::kTotal);
    report = algorithm_->Step(step, order_.RowsOf(step), timings);
    result_.steps = step;
    log_.AddSamples("train", step, report.rollout);
    AddUnder("train/", report.metrics, line);

    const bool last = step == job_.steps;
    if (ValidationIsDue(step) && (last || !stop_)) line.merge(Validate(step));
    AddUnder("engine/", policy_.Usage(), line);
    const bool finished = last || ReachesGoal(line);
    if (!finished && stop_) result_.outcome = Outcome::kStopped;
    ends = finished || result_.outcome == Outcome::kStopped;
    if (ends) SaveModel(timings);
  }
  AddUnder("timing/train/", timings.seconds(), line);
  const int64_t samples = report.rollout ? std::ssize(report.rollout->replies) : settings_.rows_per_step;
  line.merge(Throughput(line, samples, job_.config.cluster.num_nodes * job_.config.cluster.gpus_per_node));
  log_.AddMetrics(step, line);
  if (job_.config.bench) result_.step_metrics.push_back(line);

  NoteOverlongPrompts(report);
  const Seconds left = TimeLeft(step, Seconds(timings.seconds().at(phase::kTotal)));
  progress_(ProgressLine(step, job_.steps, line, ends ? Seconds(0) : left));
  AnnounceValidation(step, line);
  return !ends;
}

bool Loop::ValidationIsDue(int64_t step) const {
  const ValidationConfig& validation = settings_.validation;
  return (validation.period > 0 && step % validation.period == 0 && step >= validation.start_at) ||
         (validation.at_end && step == job_.steps);
}

Metrics Loop::Validate(int64_t step) {
  const Seconds start = clock_.Now();
  Timings own_timings(clock_);
  const Report report = algorithm_->Validate(step, own_timings);
  log_.AddSamples("val", step, report.rollout);
  NoteOverlongPrompts(report);
  if (report.rollout != nullptr) {
    const int64_t count = std::min(job_.config.logger.num_val_samples_to_print, std::ssize(report.rollout->replies));
    for (int64_t i = 0; i < count; ++i) samples_to_print_.push_back(DescribeSample(*report.rollout, i));
  }
  Metrics line{{kValidationSeconds, (clock_.Now() - start).count()}};
  AddUnder("validation/", report.metrics, line);
  return line;
}

void Loop::AnnounceValidation(int64_t step, const Metrics& line) {
  if (!line.contains(kValidationSeconds)) return;
  progress_(ValidationLine(step, line));
  for (const std::string& sample : std::exchange(samples_to_print_, {})) progress_(sample);
  if (const auto& goal = settings_.validation.stop_at; ReachesGoal(line)) {
    progress_(absl::StrCat("validation/", goal->metric, " has reached ", goal->threshold, ", which ends the run"));
  }
}

bool Loop::ReachesGoal(const Metrics& line) const {
  const std::optional<EarlyStop>& goal = settings_.validation.stop_at;
  if (!goal) return false;
  const auto value = line.find("validation/" + goal->metric);
  return value != line.end() && value->second >= goal->threshold;
}

void Loop::SaveModel(Timings& timings) {
  if (!job_.config.checkpointing.enabled || job_.config.bench) return;
  const auto timed = timings.Time(phase::kCheckpointing);
  const std::filesystem::path folder = log_.path() / "model";
  ExportModel(job_.model, folder, [&](const std::filesystem::path& unfinished) { policy_.SaveWeights(unfinished); });
  result_.model_folder = folder;
}

Seconds Loop::TimeLeft(int64_t step, Seconds step_time) {
  if (step > 1) later_steps_time_ += step_time;
  return (step > 1 ? later_steps_time_ / (step - 1) : step_time) * (job_.steps - step);
}

void Loop::NoteOverlongPrompts(const Report& report) {
  if (noted_overlong_ || report.rollout == nullptr) return;
  const auto prompt = std::ranges::find(report.rollout->prompts, true, &Prompt::overlong);
  if (prompt == report.rollout->prompts.end()) return;
  noted_overlong_ = true;
  progress_(absl::StrCat(prompt->row->Location(), " makes a prompt of ", prompt->tokens.size(),
                         " tokens, and data.max_input_seq_length is ", job_.config.data.max_input_seq_length,
                         ". Such prompts score 0, are not trained on, and are counted in num_overlong_prompts"));
}

}  // namespace reins
