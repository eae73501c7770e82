#include "workers/engine_thread.h"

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

void EngineThread::Load(const std::function<std::unique_ptr<Engine>()>& create) {
  const auto load = [&] {
    if (engine_) throw Error("this worker has already loaded a job");
    engine_ = create();
  };
  Enqueue(load, /*needs_idle=*/false);
}

void EngineThread::Call(const std::function<void(Engine&)>& work) {
  Enqueue([&] { work(LoadedEngine()); }, /*needs_idle=*/false);
}

void EngineThread::CallWhenIdle(const std::function<void(Engine&)>& work) {
  Enqueue([&] { work(LoadedEngine()); }, /*needs_idle=*/true);
}

EngineThread::Generated EngineThread::TakeGenerated(Seconds patience) {
  std::unique_lock lock(mutex_);
  generated_changed_.wait_for(lock, patience,
                              [&] { return failure_ || generated_.first_token || !generated_.groups.empty(); });
  if (failure_) std::rethrow_exception(failure_);
  return std::exchange(generated_, {});
}

void EngineThread::Enqueue(const std::function<void()>& work, bool needs_idle) {
  Task task{std::packaged_task<void()>(work), needs_idle};
  std::future<void> done = task.run.get_future();
  {
    const std::lock_guard lock(mutex_);
    tasks_.push_back(std::move(task));
  }
  work_changed_.notify_one();
  done.get();
}

Engine& EngineThread::LoadedEngine() {
  if (failure_) std::rethrow_exception(failure_);
  if (!engine_) throw Error("this worker has not loaded a job");
  return *engine_;
}

void EngineThread::Loop() {
  while (true) {
    const bool generating = engine_ && !failure_ && engine_->Generating();
    std::unique_lock lock(mutex_);
    busy_ = generating;
    work_changed_.wait(lock, [&] { return closing_ || generating || !tasks_.empty(); });
    if (closing_) break;
    busy_ = true;
    if (generating && (tasks_.empty() || tasks_.front().needs_idle)) {
      lock.unlock();
      Advance();
    } else {
      Task task = std::move(tasks_.front());
      tasks_.pop_front();
      lock.unlock();
      task.run();
    }
    Pulse();
  }
  engine_.reset();
}

void EngineThread::Advance() {
  try {
    std::vector<GeneratedGroup> groups = engine_->Advance();
    const bool first_token = !std::exchange(advanced_, true);
    if (groups.empty() && !first_token) return;
    const std::lock_guard lock(mutex_);
    generated_.first_token |= first_token;
    std::ranges::move(groups, std::back_inserter(generated_.groups));
  } catch (const std::exception&) {
    const std::lock_guard lock(mutex_);
    failure_ = std::current_exception();
  }
  generated_changed_.notify_all();
}

}  // namespace reins
