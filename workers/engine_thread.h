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
// came, and between them generates for as long as anything is left to generate. The ranks of a tensor group must be
// given the same calls, and then each runs a call before the same decode step.
// Calls block, and throw what the engine threw. Once a decode step has failed, every call throws that failure.
class EngineThread {
 public:
  // The decode steps of a round. Headway is reported about as often outside rounds.
  static constexpr int64_t kRoundSteps = 16;

  struct Options {
    StopRule stop_rule;
    bool trains_while_generating = false;
    bool reports = true;  // What it generates. One rank of a tensor group speaks for all.
  };

  struct Headway {
    int64_t ended_responses = 0;  // Since start-up, those of unfinished groups included.
    int64_t round = 0;            // The one that ended here, if any.
  };

  struct Generated {
    bool first_token = false;      // True once: the engine's first decode step has returned.
    std::vector<Headway> headway;  // It counts at least the responses of `groups`.
    std::vector<GeneratedGroup> groups;
  };

  struct Standing {
    bool busy = false;         // It has work in hand.
    uint64_t team_calls = 0;   // Those of Load and CallToTrain that it has begun.
    uint64_t collectives = 0;  // Entered since the last of them began.
    EngineUsage usage;         // As of the last call or finished group.
  };

  EngineThread();
  ~EngineThread();

  void Load(const Options& options, const std::function<std::unique_ptr<Engine>(StopRule)>& create);

  // The requests and turns start together. With a round above 0 the thread then takes kRoundSteps decode steps, or as
  // many as there are, and holds still until its next call.
  void Submit(std::vector<GroupRequest> requests, int64_t round = 0, std::vector<NextTurn> turns = {});
  // Runs `work` between two decode steps.
  void Call(const std::function<void(Engine&)>& work);
  // The same, but once nothing is left to generate, unless the engine trains while it generates.
  void CallToTrain(const std::function<void(Engine&)>& work);
  // Runs `work` at once and on the caller's thread, for the calls that engine/engine.h allows there.
  void CallAside(const std::function<void(Engine&)>& work);
  int CallsAside() const { return calls_aside_; }  // In progress.

  // It does not wait for the work in hand.
  Standing standing();

  // What is new since the last call. Waits at most `patience` for there to be something.
  Generated TakeGenerated(Seconds patience);

 private:
  struct Task {
    std::packaged_task<void()> run;
    bool trains = false;
  };

  void Enqueue(const std::function<void()>& work, bool trains);
  void RunOnEngine(const std::function<void(Engine&)>& work);
  Engine& LoadedEngine();
  void Loop();
  bool TakeTurn();
  void RunRound();
  void Advance();
  void Guard(const std::function<void()>& generate);
  void Report(std::vector<GeneratedGroup> groups, int64_t round);
  bool Generating() const { return engine_ && !failure_ && engine_->Generating(); }

  // These belong to the thread.
  Options options_;
  int64_t steps_ = 0;
  int64_t ended_responses_ = 0;
  int64_t reported_responses_ = 0;
  int64_t round_ = 0;  // To be run now.
  bool holding_ = false;

  std::atomic<int> calls_aside_ = 0;

  std::mutex mutex_;
  std::condition_variable work_changed_;
  std::condition_variable generated_changed_;
  std::deque<Task> tasks_;
  Generated generated_;
  Standing standing_;
  uint64_t earlier_collectives_ = 0;
  bool closing_ = false;
  // Only the thread writes these two, so it reads them without the lock.
  std::unique_ptr<Engine> engine_;
  std::exception_ptr failure_;

  std::thread thread_;
};

}  // namespace reins
