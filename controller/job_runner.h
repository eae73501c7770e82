#pragma once

#include <atomic>
#include <condition_variable>
#include <exception>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "algorithms/job.h"
#include "controller/job_event.h"
#include "controller/worker_link.h"

namespace reins {

// Takes one job from its config to its end, on a thread of its own. Thread-safe.
class JobRunner {
 public:
  struct News {
    std::vector<JobEvent> events;
    // Once one of these is set, no events follow.
    std::optional<JobResult> result;
    std::exception_ptr failure;
  };

  // `launch` is on the steady clock.
  JobRunner(JobConfig config, Seconds launch, const Node& node);
  ~JobRunner();  // Cancels.

  // The job saves and stops after its current step. If it has not begun to train, it fails now.
  void Stop();
  // The job fails now.
  void Cancel();

  // The events from number `first` on. Waits at most `patience` for there to be one, or for the end.
  News AwaitNews(size_t first, Seconds patience);

 private:
  void RunToEnd();
  JobResult Run();
  void Publish(JobEvent event);
  bool Ended() const { return history_.result || history_.failure; }

  const JobConfig config_;
  const Seconds launch_;
  std::atomic<bool> training_ = false;
  std::atomic<bool> stop_ = false;
  std::atomic<bool> link_ended_ = false;

  std::mutex mutex_;
  std::condition_variable changed_;
  News history_;

  // Started before anything else is done, so that the worker loads libtorch while the data is read.
  WorkerLink link_;
  std::thread thread_;
};

}  // namespace reins
