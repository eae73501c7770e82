#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>
#include <vector>

#include "controller/driver/worker_link.h"

namespace reins {

// The calls to workers whose engines work as one: the trainers, or a tensor group of separate generators. All ranks are
// called at once, each on a thread of its own, and all get their calls in one order whichever threads make them.
//
// A rank that fails leaves its peers inside a collective, so the first failure cancels every call and breaks the team
// for good. Thread-safe.
class RemoteTeam {
 public:
  // One rank's part in a call. Its gRPC calls belong in calls().
  using Part = std::function<void(int64_t rank, WorkerLink& link)>;

  struct Failure {
    int64_t rank = 0;
    std::exception_ptr error;
  };

  // The links must outlive it. It calls `on_failure` at most once, on any thread, with none of its locks held.
  // `first_worker` is the rank of the first of them in the whole job.
  RemoteTeam(std::vector<WorkerLink*> links, int64_t first_worker, std::function<void(const Failure&)> on_failure);
  ~RemoteTeam();

  const std::vector<WorkerLink*>& links() const { return links_; }
  CallSet* calls() { return &calls_; }

  // On all ranks. Returns when no part is still running, and throws the team's failure if there is one.
  void Run(const Part& part);
  // On some ranks, without waiting.
  void Post(int64_t first, int64_t ranks, const Part& part);
  // For a stream that stays open: it runs beside the rank's other calls.
  void Listen(int64_t rank, Part part);
  // Runs it here, outside the order. What it throws breaks the team.
  void Attempt(int64_t rank, const Part& part);

  // Cancels the calls, and waits for the threads. No failure is told afterwards.
  void Close();

 private:
  struct Queue {
    std::deque<std::function<void()>> calls;
    std::condition_variable changed;
  };

  void Enqueue(int64_t first, int64_t ranks, const std::function<void(int64_t rank)>& call);
  void Serve(Queue& queue);
  Failure FindCause(int64_t rank, const std::string& symptom);
  void Break(const Failure& failure);

  const std::vector<WorkerLink*> links_;
  const int64_t first_worker_;
  const std::function<void(const Failure&)> on_failure_;
  CallSet calls_;
  std::mutex inquiry_mutex_;

  std::mutex mutex_;
  std::condition_variable part_done_;
  std::vector<Queue> queues_;
  std::optional<Failure> failure_;
  bool closed_ = false;
  std::vector<std::thread> threads_;
};

}  // namespace reins
