#pragma once

#include <atomic>
#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <future>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "base/clock.h"
#include "engine/engine.h"

namespace reins {

// The one thread that makes, calls and destroys a worker's Engine. It runs other threads' calls in the order they
// came, and between them generates for as long as anything is left to generate.
// Calls block, and throw what the engine threw. Once a decode step has failed, every call throws that failure.
class EngineThread {
 public:
  struct Generated {
    bool first_token = false;  // True once: the engine's first decode step has returned.
    std::vector<GeneratedGroup> groups;
  };

  EngineThread();
  ~EngineThread();

  void Load(const std::function<std::unique_ptr<Engine>()>& create);

  // Runs `work` between two decode steps.
  void Call(const std::function<void(Engine&)>& work);
  // Runs `work` once nothing is left to generate.
  void CallWhenIdle(const std::function<void(Engine&)>& work);

  // Whether the thread has work in hand. It does not wait for that work.
  bool Busy() const { return busy_; }

  // What is new since the last call. Waits at most `patience` for there to be something.
  Generated TakeGenerated(Seconds patience);

 private:
  struct Task {
    std::packaged_task<void()> run;
    bool needs_idle = false;
  };

  void Enqueue(const std::function<void()>& work, bool needs_idle);
  Engine& LoadedEngine();
  void Loop();
  void Advance();

  // These two belong to the thread.
  std::unique_ptr<Engine> engine_;
  bool advanced_ = false;

  std::atomic<bool> busy_ = false;

  std::mutex mutex_;
  std::condition_variable work_changed_;
  std::condition_variable generated_changed_;
  std::deque<Task> tasks_;
  Generated generated_;
  std::exception_ptr failure_;  // Only the thread writes it.
  bool closing_ = false;

  std::thread thread_;
};

}  // namespace reins
