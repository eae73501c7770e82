#include "controller/driver/remote_team.h"

#include <absl/strings/str_cat.h>

#include <utility>

#include "base/error.h"
#include "proto/worker.grpc.pb.h"

namespace reins {

RemoteTeam::RemoteTeam(std::vector<WorkerLink*> links, int64_t first_worker,
                       std::function<void(const Failure&)> on_failure)
    : links_(std::move(links)),
      first_worker_(first_worker),
      on_failure_(std::move(on_failure)),
      queues_(links_.size()) {
  for (Queue& queue : queues_) threads_.emplace_back(&RemoteTeam::Serve, this, std::ref(queue));
}

RemoteTeam::~RemoteTeam() { Close(); }

void RemoteTeam::Run(const Part& part) {
  size_t running = links_.size();
  Enqueue(0, std::ssize(links_), [&](int64_t rank) {
    Attempt(rank, part);
    const std::lock_guard lock(mutex_);
    if (--running == 0) part_done_.notify_all();
  });
  std::unique_lock lock(mutex_);
  part_done_.wait(lock, [&] { return running == 0; });
  if (failure_) std::rethrow_exception(failure_->error);
}

void RemoteTeam::Post(int64_t first, int64_t ranks, const Part& part) {
  Enqueue(first, ranks, [this, part](int64_t rank) { Attempt(rank, part); });
}

void RemoteTeam::Listen(int64_t rank, Part part) {
  const std::lock_guard lock(mutex_);
  threads_.emplace_back([this, rank, part = std::move(part)] { Attempt(rank, part); });
}

void RemoteTeam::Attempt(int64_t rank, const Part& part) {
  try {
    if (!calls_.cancelled()) part(rank, *links_[rank]);
  } catch (const TransientError& error) {
    const std::lock_guard one_inquiry(inquiry_mutex_);
    if (!calls_.cancelled()) Break(FindCause(rank, error.what()));
  } catch (const std::exception&) {
    Break({rank, std::current_exception()});
  }
}

void RemoteTeam::Close() {
  std::unique_lock lock(mutex_);
  closed_ = true;
  for (Queue& queue : queues_) queue.changed.notify_one();
  std::vector<std::thread> threads = std::exchange(threads_, {});
  lock.unlock();
  calls_.Cancel();
  for (std::thread& thread : threads) thread.join();
}

void RemoteTeam::Enqueue(int64_t first, int64_t ranks, const std::function<void(int64_t)>& call) {
  const std::lock_guard lock(mutex_);
  for (int64_t rank = first; rank < first + ranks; ++rank) {
    queues_.at(rank).calls.emplace_back([call, rank] { call(rank); });
    queues_[rank].changed.notify_one();
  }
}

void RemoteTeam::Serve(Queue& queue) {
  while (true) {
    std::unique_lock lock(mutex_);
    queue.changed.wait(lock, [&] { return closed_ || !queue.calls.empty(); });
    if (queue.calls.empty()) return;
    const std::function<void()> call = std::move(queue.calls.front());
    queue.calls.pop_front();
    lock.unlock();
    call();
  }
}

// A collective also breaks when a peer has died, so a rank's own error counts only if all its peers still answer.
RemoteTeam::Failure RemoteTeam::FindCause(int64_t rank, const std::string& symptom) {
  if (links_.size() == 1) return {rank, std::current_exception()};
  for (int64_t peer = 0; peer < std::ssize(links_); ++peer) {
    try {
      Ask(*links_[peer], &calls_, &proto::Worker::Stub::Heartbeat, {});
    } catch (const TransientError&) {
      return {peer, std::current_exception()};
    }
  }
  return {rank, std::make_exception_ptr(TransientError(absl::StrCat("worker ", first_worker_ + rank, ": ", symptom)))};
}

void RemoteTeam::Break(const Failure& failure) {
  {
    const std::lock_guard lock(mutex_);
    if (failure_ || closed_) return;
    failure_ = failure;
  }
  calls_.Cancel();
  on_failure_(failure);
}

}  // namespace reins
