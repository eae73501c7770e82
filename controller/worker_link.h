#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <set>
#include <string>
#include <thread>

#include "base/clock.h"

namespace grpc {
class ChannelInterface;
class ClientContext;
class Status;
}  // namespace grpc

namespace reins {

// Where workers are started, and how long one may stay silent.
struct Node {
  std::shared_ptr<grpc::ChannelInterface> agent;
  Seconds heartbeat_timeout{};
};

// The controller's hold on one worker: has an agent start it, watches it, and ends the calls to it when it is lost.
// Thread-safe. The worker is killed when the link ends, for whatever reason.
class WorkerLink {
 public:
  // Called on any thread.
  struct Observer {
    std::function<void(const std::string& line)> logged;
    std::function<void()> asked_to_stop;
    std::function<void()> ended;
  };

  // One call to the worker. How long it may take depends on the job, so heartbeats bound it and no deadline does.
  class Call {
   public:
    explicit Call(WorkerLink& link);
    ~Call();

    grpc::ClientContext* context() { return context_.get(); }
    // Throws what the worker's handler threw or, if the worker was lost, an Error that says how.
    void Check(const grpc::Status& status);

   private:
    WorkerLink& link_;
    std::unique_ptr<grpc::ClientContext> context_;
  };

  // Returns at once, while the worker starts.
  WorkerLink(Node node, Observer observer);
  ~WorkerLink();

  // Waits until the worker is listening. Throws Error if the link ends first.
  std::shared_ptr<grpc::ChannelInterface> AwaitChannel();

  // Lets the worker exit by itself, and waits for that, though no longer than the heartbeat timeout.
  void Dismiss();
  // Calls in progress, and later ones, throw Error with the first reason given.
  void End(const std::string& reason);
  void ThrowIfEnded();

 private:
  void FollowAgent();
  void SendHeartbeats();
  void EndAsLost(const std::string& how);
  bool AwaitEnd(Seconds patience);

  const Node node_;
  const Observer observer_;

  std::mutex mutex_;
  std::condition_variable changed_;
  std::string name_ = "reins-worker";
  std::shared_ptr<grpc::ChannelInterface> channel_;
  std::deque<std::string> last_lines_;
  std::set<grpc::ClientContext*> calls_;
  std::optional<std::string> end_reason_;

  std::thread agent_follower_;
  std::thread heartbeat_sender_;
};

}  // namespace reins
