#include "workers/engine_thread.h"

#include <absl/cleanup/cleanup.h>

#include <algorithm>
#include <iterator>
#include <utility>

#include "base/error.h"
#include "base/pulse.h"

namespace reins {

EngineThread::EngineThread() : thread_([this] { Loop(); }) {}

EngineThread::~EngineThread() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  work_changed_.notify_one();
  thread_.join();
}

void EngineThread::Load(const Options& options, const std::function<std::unique_ptr<Engine>(StopRule)>& create) {
  const auto stop_and_count = [this](const GroupRequest& request, int index, const Tokens& tokens) {
    const std::optional<StopReason> stop = options_.stop_rule(request, index, tokens);
    if (stop || std::ssize(tokens) >= request.max_new_tokens) ++ended_responses_;
    return stop;
  };
  const auto load = [&] {
    if (engine_) throw Error("this worker has already loaded a job");
    options_ = options;
    std::unique_ptr<Engine> engine = create(stop_and_count);
    const std::lock_guard lock(mutex_);
    engine_ = std::move(engine);
  };
  Enqueue(load, /*trains=*/true);
}

void EngineThread::Submit(std::vector<GroupRequest> requests, int64_t round, std::vector<NextTurn> turns) {
  Call([&](Engine& engine) {
    for (NextTurn& turn : turns) engine.Continue(std::move(turn));
    for (GroupRequest& request : requests) engine.Submit(std::move(request));
    round_ = round;
  });
}

void EngineThread::Call(const std::function<void(Engine&)>& work) {
  Enqueue([&] { RunOnEngine(work); }, /*trains=*/false);
}

void EngineThread::CallToTrain(const std::function<void(Engine&)>& work) {
  Enqueue([&] { RunOnEngine(work); }, /*trains=*/true);
}

void EngineThread::CallAside(const std::function<void(Engine&)>& work) {
  ++calls_aside_;
  const absl::Cleanup leave = [this] { --calls_aside_; };
  std::unique_lock lock(mutex_);
  Engine& engine = LoadedEngine();
  lock.unlock();
  work(engine);
}

EngineThread::Standing EngineThread::standing() {
  const std::lock_guard lock(mutex_);
  standing_.collectives = collectives_entered - earlier_collectives_;
  return standing_;
}

EngineThread::Generated EngineThread::TakeGenerated(Seconds patience) {
  std::unique_lock lock(mutex_);
  generated_changed_.wait_for(lock, patience, [&] { return failure_ || !generated_.headway.empty(); });
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(generated_, {});
}

void EngineThread::Enqueue(const std::function<void()>& work, bool trains) {
  Task task{std::packaged_task<void()>(work), trains};
  std::future<void> done = task.run.get_future();
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  work_changed_.notify_one();
  done.get();
}

void EngineThread::RunOnEngine(const std::function<void(Engine&)>& work) {
  work(LoadedEngine());
  const EngineUsage usage = engine_->Usage();
  const std::lock_guard lock(mutex_);
  standing_.usage = usage;
}

Engine& EngineThread::LoadedEngine() {
  if (failure_) std::rethrow_exception(failure_);
  if (!engine_) throw Error("this worker has not loaded a job");
  return *engine_;
}

void EngineThread::Loop() {
  while (TakeTurn()) {
    if (round_ > 0) RunRound();
    Pulse();
  }
  engine_.reset();
}

// Takes a decode step or runs a call. Closing counts as a call, so that no rank leaves its peers inside a decode step.
bool EngineThread::TakeTurn() {
  const bool generating = Generating();
  const bool may_advance = generating && !holding_;
  std::unique_lock lock(mutex_);
  standing_.busy = may_advance;
  work_changed_.wait(lock, [&] { return closing_ || may_advance || !tasks_.empty(); });
  standing_.busy = true;
  const bool must_wait = generating && !tasks_.empty() && tasks_.front().trains && !options_.trains_while_generating;
  bool calls = (closing_ || !tasks_.empty()) && !must_wait;
  holding_ = false;
  lock.unlock();
  if (may_advance) Guard([&] { calls = engine_->AllAgree(calls); });
  if (!calls) {
    if (may_advance && !failure_) Guard([&] { Advance(); });
    return true;
  }

  lock.lock();
  if (closing_) return false;
  Task task = std::move(tasks_.front());
  tasks_.pop_front();
  if (task.trains) {
    ++standing_.team_calls;
    earlier_collectives_ = collectives_entered;
  }
  lock.unlock();
  task.run();
  return true;
}

void EngineThread::RunRound() {
  Guard([&] {
    for (int64_t step = 0; step < kRoundSteps && Generating(); ++step) {
      Advance();
      Pulse();
    }
    Report({}, round_);
  });
  round_ = 0;
  holding_ = true;
}

void EngineThread::Advance() {
  std::vector<GeneratedGroup> groups = engine_->Advance();
  const bool due = ++steps_ % kRoundSteps == 0 && ended_responses_ != reported_responses_;
  if (steps_ == 1 || due || !groups.empty()) Report(std::move(groups), /*round=*/0);
}

void EngineThread::Guard(const std::function<void()>& generate) {
  try {
    generate();
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
    generated_changed_.notify_all();
  }
}

void EngineThread::Report(std::vector<GeneratedGroup> groups, int64_t round) {
  const EngineUsage usage = engine_->Usage();
  reported_responses_ = ended_responses_;
  const std::lock_guard lock(mutex_);
  standing_.usage = usage;
  if (!options_.reports) return;
  generated_.first_token |= steps_ == 1 && round == 0;
  generated_.headway.push_back({ended_responses_, round});
  std::ranges::move(groups, std::back_inserter(generated_.groups));
  generated_changed_.notify_all();
}

}  // namespace reins
