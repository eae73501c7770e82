#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/clock.h"
#include "proto/access.h"
#include "spec/training.h"

namespace grpc {
class ChannelInterface;
class ClientContext;
class Status;
}  // namespace grpc

namespace reins {

// Calls that can be cancelled together, those to come included. Thread-safe.
class CallSet {
 public:
  void Add(grpc::ClientContext* call);
  void Remove(grpc::ClientContext* call);
  void Cancel();
  bool cancelled();

 private:
  std::mutex mutex_;
  std::set<grpc::ClientContext*> calls_;
  bool cancelled_ = false;
};

// A driver's hold on one worker: sends it heartbeats, and ends the calls to it when the link is ended. Thread-safe.
class WorkerLink {
 public:
  // As of the last heartbeat. HeartbeatReply in proto/worker.proto says what they mean.
  struct Signs {
    bool heard = false;  // Ever.
    bool asked_to_stop = false;
    bool busy = false;
    uint64_t pulses = 0;
    uint64_t team_calls = 0;
    uint64_t collectives = 0;
    Metrics usage;
    bool silent = false;               // It missed the heartbeat after that.
    std::optional<std::string> fault;  // Such as "answered no heartbeat for 20 s".
  };

  // One call to the worker. A healthy one may take any time, so its deadline slides: it is cancelled when the worker
  // has been silent for the heartbeat timeout, or the job has made no progress for the stall timeout.
  class Call {
   public:
    explicit Call(WorkerLink& link, CallSet* set = nullptr);
    ~Call();

    grpc::ClientContext* context() { return context_.get(); }
    // Throws what the worker's handler threw or, if the worker was lost, a TransientError that says how.
    void Check(const grpc::Status& status);

   private:
    WorkerLink& link_;
    CallSet* set_;
    std::unique_ptr<grpc::ClientContext> context_;
  };

  // Losing a vital worker ends the attempt, so a call that breaks off waits for the controller to say why.
  WorkerLink(Access access, Seconds heartbeat_timeout, bool vital = true);
  ~WorkerLink();

  // Only the first address counts.
  void Connect(const std::string& address);
  // These two wait for that. They throw TransientError if the link has ended, or ends first.
  std::shared_ptr<grpc::ChannelInterface> AwaitChannel();
  std::string AwaitAddress();

  Signs signs();
  // Brings them up to date, unless the worker is silent.
  void Refresh();

  // Lets the worker exit by itself.
  void Dismiss();
  // Calls in progress, and later ones, throw TransientError with the first reason given.
  void End(const std::string& reason);
  // So that nothing goes on waiting for a worker that is still starting.
  void EndUnlessConnected();
  void ThrowIfEnded();

 private:
  void SendHeartbeats();
  bool SendHeartbeat();
  bool AwaitEnd(Seconds patience);

  const Access access_;
  const Seconds heartbeat_timeout_;
  const bool vital_;
  CallSet calls_;
  std::mutex heartbeat_mutex_;  // So that an older reply never replaces a newer one.

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string address_;
  std::shared_ptr<grpc::ChannelInterface> channel_;  // Set once.
  Signs signs_;
  std::optional<std::string> end_reason_;

  std::thread heartbeat_sender_;
};

// Makes a call that has one request and one reply.
template <typename Stub, typename Request, typename Reply>
Reply Ask(WorkerLink& link, CallSet* set, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
          const Request& request) {
  Stub stub(link.AwaitChannel());
  WorkerLink::Call call(link, set);
  Reply reply;
  call.Check((stub.*method)(call.context(), request, &reply));
  return reply;
}

}  // namespace reins
