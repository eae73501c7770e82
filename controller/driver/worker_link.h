#pragma once

#include <condition_variable>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/clock.h"
#include "proto/access.h"

namespace grpc {
class ChannelInterface;
class ClientContext;
class Status;
}  // namespace grpc

namespace reins {

// A driver's hold on one worker: sends it heartbeats, and ends the calls to it when the link is ended. Thread-safe.
class WorkerLink {
 public:
  // As of the last heartbeat.
  struct Signs {
    bool heard = false;  // Ever.
    bool asked_to_stop = false;
    bool busy = false;
    uint64_t pulses = 0;
    std::optional<std::string> fault;  // Such as "answered no heartbeat for 20 s".
  };

  // One call to the worker. A healthy one may take any time, so its deadline slides: it is cancelled when the worker
  // has been silent for the heartbeat timeout, or the job has made no progress for the stall timeout.
  class Call {
   public:
    explicit Call(WorkerLink& link);
    ~Call();

    grpc::ClientContext* context() { return context_.get(); }
    // Throws what the worker's handler threw or, if the worker was lost, a TransientError that says how.
    void Check(const grpc::Status& status);

   private:
    WorkerLink& link_;
    std::unique_ptr<grpc::ClientContext> context_;
  };

  WorkerLink(Access access, Seconds heartbeat_timeout);
  ~WorkerLink();

  // Only the first address counts.
  void Connect(const std::string& address);
  // Waits for that. Throws TransientError if the link ends first.
  std::shared_ptr<grpc::ChannelInterface> AwaitChannel();

  Signs signs();

  // Lets the worker exit by itself.
  void Dismiss();
  // Calls in progress, and later ones, throw TransientError with the first reason given.
  void End(const std::string& reason);
  void ThrowIfEnded();

 private:
  void SendHeartbeats();
  bool AwaitEnd(Seconds patience);

  const Access access_;
  const Seconds heartbeat_timeout_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::shared_ptr<grpc::ChannelInterface> channel_;
  Signs signs_;
  std::set<grpc::ClientContext*> calls_;
  std::optional<std::string> end_reason_;

  std::thread heartbeat_sender_;
};

}  // namespace reins
