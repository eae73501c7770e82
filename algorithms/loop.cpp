#include "algorithms/loop.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "algorithms/logs/sample_log.h"
#include "algorithms/logs/step_summary.h"
#include "algorithms/rollouts/rollout.h"
#include "base/disk.h"
#include "data/models/model_export.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

void AddUnder(const std::string& prefix, const Metrics& metrics, Metrics& line) {
  for (const auto& [name, value] : metrics) line[prefix + name] = value;
}

}  // namespace

DataCursor::Settings CursorSettings(const PreparedJob& job) {
  const JobConfig& config = job.config;
  return {.rows = job.data->TrainRows(),
          .rows_per_batch = FindAlgorithm(config.algorithm).loop_settings(config).rows_per_batch,
          .epochs = config.loop.max_num_epochs,
          .shuffle = config.data.shuffle && !config.bench,
          .seed = config.loop.seed};
}

Loop::Loop(const PreparedJob& job, const Launch& launch)
    : job_(job),
      config_(job.config),
      launch_(launch),
      settings_(FindAlgorithm(config_.algorithm).loop_settings(config_)),
      cursor_(CursorSettings(job), {}) {
  if (config_.checkpointing.enabled) {
    identity_ = IdentityOf(job);
    dir_.emplace(config_.checkpointing, launch.attempt, launch.progress);
    resumed_ = FindResumePoint(*dir_, config_, identity_, launch.progress);
    writer_.emplace(job, *dir_, identity_, CursorSettings(job), launch.clock);
  }
  if (resumed_) {
    info_ = resumed_->info;
    saved_ = resumed_->status;
    if (saved_.save_time > Seconds(0)) writer_->Recall(saved_.save_time);
    first_step_ = info_.total_steps + 1;
    cursor_ = DataCursor(CursorSettings(job), info_.position);
  }
  if (!FinishedEarlier()) {
    groups_ = launch.load_groups();
    algorithm_ = FindAlgorithm(config_.algorithm).make(job, groups_);
  }
  result_.log_folder = log_.emplace(config_, launch.attempt).path();
  Tell([&](Standing& standing) { standing = {result_.log_folder, info_.total_steps, LastStep(), saved_.step}; });
  log_->StartTrackers(
      config_, {.job = launch.attempt.job, .restarted = launch.attempt.number > 1, .resumed = resumed_.has_value()});
}

JobResult Loop::Run() {
  const Seconds start = launch_.clock.Now();
  launch_.progress("Logging to " + log_->path().string());
  try {
    if (algorithm_) result_.outcome = RunSteps();
    Conclude();
  } catch (const std::exception& failure) {
    RecordFailure(failure);
    throw;
  }
  result_.steps = info_.total_steps;
  log_->SetEnded(result_.steps, result_.outcome);

  if (!algorithm_) {
    launch_.progress(absl::StrCat("This run has already finished, at step ", result_.steps, " in ",
                                  dir_->path().string(), ". To train further, raise max_num_steps or max_num_epochs; ",
                                  "to start afresh, choose another checkpointing.checkpoint_dir"));
  } else {
    launch_.progress(EndLine(result_, launch_.clock.Now() - start));
  }
  if (result_.outcome != Outcome::kFinished && saved_.step > 0) {
    launch_.progress("The run will resume from " + dir_->FolderOf(saved_.step).string());
  }
  if (!result_.model_folder.empty()) launch_.progress("The trained model is in " + result_.model_folder.string());
  return result_;
}

void Loop::RecordFailure(const std::exception& failure) {
  try {
    // A launch that is stopped before its first step has its groups taken away, which is no fault.
    if (launch_.stop && stage_ == LaunchStage::kStarting) {
      log_->SetEnded(info_.total_steps, Outcome::kStopped);
    } else {
      log_->SetFailed(info_.total_steps, failure.what());
    }
  } catch (const WriteError&) {
    return;  // The first failure is the one to tell.
  }
}

bool Loop::FinishedEarlier() const {
  return resumed_ &&
         (info_.total_steps >= LastStep() || ReachedGoal() || saved_.exhausted_epochs >= config_.loop.max_num_epochs);
}

// Steps that draw several batches bring it nearer.
int64_t Loop::LastStep() const {
  return info_.total_steps + std::min(cursor_.BatchesLeft(), config_.loop.max_num_steps - info_.total_steps);
}

void Loop::Restore(const ResumePoint& point) {
  launch_.progress(absl::StrCat("Resuming from ", point.folder.string(),
                                point.has_optimizer ? "" : ", which has no optimizer state, so Adam starts afresh"));
  groups_.policy->Load(point.folder / checkpoint::kPolicy);
  const fs::path value = point.folder / checkpoint::kValue;
  if (groups_.value != nullptr && fs::exists(value)) groups_.value->Load(value);  // Another algorithm's has none.
}

Outcome Loop::RunSteps() {
  if (resumed_) Restore(*resumed_);
  if (launch_.stop) return Outcome::kStopped;
  if (!resumed_ && config_.loop.validation.at_start) {
    LogMetrics(0, Validate());
    AnnounceValidation();
    if (ReachedGoal()) return Outcome::kFinished;
  }
  if (LastStep() == 0) return Outcome::kFinished;
  Enter(LaunchStage::kStepping);
  if (launch_.stop || log_failure_) return Outcome::kStopped;
  // The deadline is not asked before a launch's first step, or a slow start would keep the run from ever moving.
  std::optional<Outcome> outcome;
  while (!outcome) outcome = RunStep();
  return *outcome;
}

// Returns how the run ends, if it does.
std::optional<Outcome> Loop::RunStep() {
  const Seconds start = launch_.clock.Now();
  const int64_t step = info_.total_steps + 1;
  Timings timings(launch_.clock);
  const std::optional<Report> report = algorithm_->Step(step, cursor_, timings);
  if (!report) {
    EndWithoutAnotherStep();
    return Outcome::kFinished;
  }
  step_times_.Add(launch_.clock.Now() - start);

  Metrics line;
  Record(*report, line);
  // Even when asked to stop: the resumed run would not make up for it, and the checkpoint is ranked by it.
  if (ValidationIsDue(step)) line.merge(Validate());
  AddUnder("engine/", groups_.policy->Usage(), line);
  Rank(line);

  const std::optional<Outcome> outcome = Verdict();
  const bool saves = writer_ && (outcome || SaveIsPeriodic(config_.checkpointing, step));
  if (saves) {
    const auto timed = timings.Time(phase::kCheckpointing);
    BeginSave();
  }
  const Seconds step_time = launch_.clock.Now() - start;
  AddUnder("timing/train/", timings.seconds(), line);
  AddUnder("timing/train/", {{phase::kTotal, step_time.count()}}, line);
  const int64_t samples = report->rollout ? std::ssize(report->rollout->replies) : config_.RowsPerStep();
  line.merge(Throughput(line, samples, config_));
  LogMetrics(step, line);
  if (saves) Commit();

  const Seconds left = TimeLeft(step_time);
  launch_.progress(ProgressLine(step, LastStep(), report->summary, line, outcome ? Seconds(0) : left));
  if (!report->warning.empty()) launch_.progress("warning: " + report->warning);
  AnnounceValidation();
  if (writer_) writer_->ThrowIfFailed();
  return outcome;
}

void Loop::Record(const Report& report, Metrics& line) {
  const auto tokens = report.metrics.find("global_valid_toks");
  info_ = {.total_steps = info_.total_steps + 1,
           .position = cursor_.position(),
           .consumed_samples = info_.consumed_samples + config_.RowsPerStep(),
           .total_valid_tokens =
               info_.total_valid_tokens + (tokens == report.metrics.end() ? 0 : std::llround(tokens->second))};
  Log([&] { log_->AddSamples("train", info_.total_steps, report.rollout); });
  Note(report);
  AddUnder("train/", report.metrics, line);
}

std::optional<Outcome> Loop::Verdict() const {
  if (info_.total_steps == LastStep() || ReachedGoal()) return Outcome::kFinished;
  if (launch_.stop || log_failure_) return Outcome::kStopped;
  if (NextStepWouldMissDeadline()) return Outcome::kDeadline;
  return std::nullopt;
}

// The step before turns out to have been the last. Its data position stays, so more epochs would go on from there.
void Loop::EndWithoutAnotherStep() {
  const int64_t step = info_.total_steps;
  if (step == 0) {
    throw Error("the data ran out before it had filled the first step; add rows or epochs, or take fewer rows a step");
  }
  launch_.progress(absl::StrCat("The data ran out before it had filled step ", step + 1));
  if (config_.loop.validation.at_end && info_.validation.empty()) {
    LogMetrics(step, Validate());
    AnnounceValidation();
    if (const auto& metric = config_.checkpointing.metric; metric && metric->from_validation) Rank(info_.validation);
  }
  if (writer_ && saved_.step != step) {
    BeginSave();
    Commit();
  }
  saved_.exhausted_epochs = config_.loop.max_num_epochs;
}

// Also finishes what an earlier launch was killed in the middle of.
void Loop::Conclude() {
  Enter(LaunchStage::kEnding);
  if (writer_) writer_->Wait();
  Log([&] { log_->WaitForSamples(); });
  if (log_failure_) throw Error(DescribeLogFailure());
  // At the deadline there may be no time for more.
  if (saved_.step == 0 || result_.outcome == Outcome::kDeadline) return;
  if (!algorithm_) dir_->Prune();
  if (saved_.model_folder.empty() || !fs::exists(saved_.model_folder)) ExportLastCheckpoint();
  saved_.save_time = writer_->ExpectedTime();
  dir_->WriteStatus(saved_);
  result_.model_folder = saved_.model_folder;
}

void Loop::ExportLastCheckpoint() {
  const fs::path checkpoint = dir_->FolderOf(saved_.step);
  saved_.model_folder = log_->path() / "model";
  try {
    ExportModel(config_, job_.model, checkpoint / checkpoint::kPolicy, saved_.model_folder, {.stop = launch_.abort});
  } catch (const Error& failure) {
    throw Error(absl::StrCat("the trained model was not written: ", failure.what(), ". No training is lost: ",
                             "`reins export ", checkpoint.string(), " DIR` writes the model anywhere"));
  }
}

bool Loop::ValidationIsDue(int64_t step) const {
  const ValidationConfig& validation = config_.loop.validation;
  return (validation.period > 0 && step % validation.period == 0 && step >= validation.start_at) ||
         (validation.at_end && step == LastStep());
}

Metrics Loop::Validate() {
  const int64_t step = info_.total_steps;
  const Seconds start = launch_.clock.Now();
  Timings own_timings(launch_.clock);
  Tell([](Standing& standing) { standing.validating = true; });
  const std::vector<Report> reports = algorithm_->Validate(step, own_timings);
  Tell([](Standing& standing) { standing.validating = false; });
  for (const Report& report : reports) {
    const std::string name = ValidationName(report.validation_set);
    AddUnder(name + "/", report.metrics, info_.validation);
    Log([&] { log_->AddSamples("val", step, report.rollout); });
    Note(report);
    validation_lines_.push_back(config_.Trains() ? absl::StrCat("step ", step, "  ", name, " ", report.summary)
                                                 : report.summary);
    if (report.rollout == nullptr) continue;
    const int64_t count = std::min(config_.logger.num_val_samples_to_print, std::ssize(report.rollout->replies));
    for (int64_t i = 0; i < count; ++i) validation_lines_.push_back(DescribeSample(*report.rollout, i));
  }
  if (const auto& goal = config_.loop.validation.stop_at; goal && ReachedGoal()) {
    validation_lines_.push_back(
        absl::StrCat("validation/", goal->metric, " has reached ", goal->threshold, ", which ends the run"));
  }
  const Seconds time = launch_.clock.Now() - start;
  validation_times_.Add(time);
  Metrics line = info_.validation;
  line[kValidationSeconds] = time.count();
  return line;
}

void Loop::AnnounceValidation() {
  for (const std::string& text : std::exchange(validation_lines_, {})) launch_.progress(text);
}

bool Loop::ReachedGoal() const {
  const std::optional<EarlyStop>& goal = config_.loop.validation.stop_at;
  if (!goal) return false;
  const auto value = info_.validation.find("validation/" + goal->metric);
  return value != info_.validation.end() && value->second >= goal->threshold;
}

bool Loop::NextStepWouldMissDeadline() const {
  if (!launch_.save_by || !writer_) return false;
  WorkAhead work{.step = step_times_.Or(Seconds(0)),
                 .save = writer_->ExpectedTime(),
                 .saving_now = writer_->Busy() || SaveIsPeriodic(config_.checkpointing, info_.total_steps)};
  if (ValidationIsDue(info_.total_steps + 1)) {
    const OpenedData& data = *job_.data;
    work.validation = validation_times_.Or(
        work.step * ValidationInSteps(config_, data.ValidationRows(), std::ssize(data.ValidationSets())));
  }
  return launch_.clock.Now() + work.Total() >= *launch_.save_by;
}

void Loop::Rank(const Metrics& line) {
  const std::optional<CheckpointMetric>& metric = config_.checkpointing.metric;
  if (!metric || !writer_) return;
  if (const auto value = line.find(metric->logged_name); value != line.end()) {
    info_.ranking = {{metric->name, value->second}};
  } else if (!metric->from_validation && info_.total_steps == std::max(first_step_, settings_.warm_up_steps + 1)) {
    RefuseMetric(*metric, line);
  }
}

void Loop::BeginSave() {
  const CheckpointingConfig& checkpointing = config_.checkpointing;
  if (checkpointing.metric && info_.ranking.empty() && info_.total_steps % checkpointing.save_period == 0 &&
      checkpointing.keep_top_k && !std::exchange(warned_unranked_, true)) {
    launch_.progress(absl::StrCat("Step ", info_.total_steps, " has no ", checkpointing.metric->name,
                                  ". Such checkpoints rank last for keep_top_k, the newer first"));
  }
  writer_->Begin(groups_, info_);
  saved_ = {.step = info_.total_steps};
}

void Loop::Commit() {
  writer_->CommitInBackground(
      [this, step = info_.total_steps] { Tell([&](Standing& standing) { standing.checkpoint_step = step; }); });
}

void Loop::LogMetrics(int64_t step, const Metrics& line) {
  Log([&] { log_->AddMetrics(step, line); });
  Tell([&](Standing& standing) {
    standing.step = step;
    standing.last_step = LastStep();
    for (const auto& [name, value] : line) standing.metrics[name] = value;
  });
}

// A log that cannot be written ends the run as a stop does, so that no training is lost with it.
void Loop::Log(const std::function<void()>& write) {
  try {
    write();
  } catch (const WriteError& failure) {
    if (!log_failure_) log_failure_ = failure.what();
  }
}

std::string Loop::DescribeLogFailure() const {
  std::string text = *log_failure_;
  if (const double mib = config_.logger.max_sample_log_mib; config_.Generates() && mib > 0) {
    absl::StrAppend(&text, ". Each step logs up to ", mib, " MiB of samples, or none with logger.max_sample_log_mib=0");
  }
  if (saved_.step > 0) absl::StrAppend(&text, ". Training is saved in ", dir_->FolderOf(saved_.step).string());
  return text;
}

void Loop::Enter(LaunchStage stage) {
  stage_ = stage;
  Tell([&](Standing& standing) { standing.stage = stage; });
}

void Loop::Tell(const std::function<void(Standing&)>& change) {
  const std::lock_guard lock(standing_mutex_);
  change(standing_);
  launch_.observer(standing_);
}

Seconds Loop::TimeLeft(Seconds step_time) {
  const int64_t later_steps = info_.total_steps - first_step_;
  if (later_steps > 0) later_steps_time_ += step_time;
  return (later_steps > 0 ? later_steps_time_ / later_steps : step_time) * (LastStep() - info_.total_steps);
}

void Loop::Note(const Report& report) {
  if (!report.notice.empty() && !std::exchange(noted_, true)) launch_.progress(report.notice);
}

}  // namespace reins
