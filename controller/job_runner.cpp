#include "controller/job_runner.h"

#include "base/clock.h"
#include "base/error.h"
#include "controller/remote_groups.h"

namespace reins {

JobRunner::JobRunner(JobConfig config, Seconds launch, const Node& node)
    : config_(std::move(config)),
      launch_(launch),
      link_(node, {.logged = [this](const std::string& line) { Publish({.text = "worker: " + line}); },
                   .asked_to_stop = [this] { Stop(); },
                   .ended = [this] { link_ended_ = true; }}),
      thread_([this] { RunToEnd(); }) {}

JobRunner::~JobRunner() {
  Cancel();
  thread_.join();
}

void JobRunner::Stop() {
  if (stop_.exchange(true)) return;
  if (training_) {
    Publish({.text = "Stopping after this step. Interrupt again to end at once, without saving."});
  } else {
    link_.End("the job was stopped before it began to train");
  }
}

void JobRunner::Cancel() { link_.End("the job was ended at once, without saving"); }

JobRunner::News JobRunner::AwaitNews(size_t first, Seconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return history_.events.size() > first || Ended(); });
  return {{history_.events.begin() + static_cast<ptrdiff_t>(first), history_.events.end()},
          history_.result,
          history_.failure};
}

void JobRunner::RunToEnd() {
  std::optional<JobResult> result;
  std::exception_ptr failure;
  try {
    result = Run();
    link_.Dismiss();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  link_.End("the job has ended");
  const std::lock_guard lock(mutex_);
  history_.result = std::move(result);
  history_.failure = failure;
  changed_.notify_all();
}

JobResult JobRunner::Run() {
  const ProgressSink progress = [this](const std::string& line) { Publish({.text = line}); };
  PreparedJob job = PrepareJob(config_, progress);
  try {
    FetchWeights(job.model, &link_ended_);
  } catch (const Error&) {
    link_.ThrowIfEnded();  // That is the cause, if it cut the download short.
    throw;
  }

  RemoteGroups groups;
  const auto load_groups = [&] {
    groups = LoadGroups(link_, config_, job.model, [this] { Publish({JobEvent::kFirstToken}); });
    training_ = true;
    Publish({JobEvent::kDevice, groups.device});
    progress((config_.Trains() ? "Training on " : "Evaluating on ") + groups.device + ": " + groups.memory_plan);
    return groups.View();
  };
  const SteadyClock clock;
  return RunJob(job, {clock, launch_, stop_, progress, load_groups});
}

void JobRunner::Publish(JobEvent event) {
  const std::lock_guard lock(mutex_);
  if (!Ended()) history_.events.push_back(std::move(event));
  changed_.notify_all();
}

}  // namespace reins
