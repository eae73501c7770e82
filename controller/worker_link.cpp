#include "controller/worker_link.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "proto/agent.grpc.pb.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"
#include "proto/worker_launch.h"

namespace reins {
namespace {

constexpr size_t kLastLines = 10;
// A worker is silent while it loads libtorch, which from a cold network file system takes minutes.
constexpr Seconds kStartUpAllowance{300};

}  // namespace

WorkerLink::Call::Call(WorkerLink& link) : link_(link), context_(std::make_unique<grpc::ClientContext>()) {
  const std::lock_guard lock(link_.mutex_);
  link_.calls_.insert(context());
  if (link_.end_reason_) context_->TryCancel();
}

WorkerLink::Call::~Call() {
  const std::lock_guard lock(link_.mutex_);
  link_.calls_.erase(context());
}

void WorkerLink::Call::Check(const grpc::Status& status) {
  // A connection breaks a moment before the agent can tell why.
  if (!WasAnswered(status) && link_.AwaitEnd(link_.node_.heartbeat_timeout)) link_.ThrowIfEnded();
  ThrowIfFailed(status);
}

WorkerLink::WorkerLink(Node node, Observer observer)
    : node_(std::move(node)),
      observer_(std::move(observer)),
      agent_follower_([this] { FollowAgent(); }),
      heartbeat_sender_([this] { SendHeartbeats(); }) {}

WorkerLink::~WorkerLink() {
  End("the worker is no longer needed");
  agent_follower_.join();
  heartbeat_sender_.join();
}

std::shared_ptr<grpc::ChannelInterface> WorkerLink::AwaitChannel() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return channel_ || end_reason_; });
  if (end_reason_) throw Error(*end_reason_);
  return channel_;
}

void WorkerLink::Dismiss() {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<grpc::ChannelInterface> channel = channel_;
  lock.unlock();
  if (!channel) return;
  Call call(*this);
  google::protobuf::Empty reply;
  // The status tells nothing: the worker may be gone before its reply is.
  static_cast<void>(proto::Worker::NewStub(channel)->Exit(call.context(), {}, &reply));
  AwaitEnd(node_.heartbeat_timeout);
}

void WorkerLink::End(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    if (end_reason_) return;
    end_reason_ = reason;
    for (grpc::ClientContext* call : calls_) call->TryCancel();
  }
  changed_.notify_all();
  observer_.ended();
}

void WorkerLink::ThrowIfEnded() {
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw Error(*end_reason_);
}

void WorkerLink::FollowAgent() {
  Call call(*this);
  proto::RunWorkerRequest request;
  request.set_heartbeat_timeout_seconds(node_.heartbeat_timeout.count());
  const auto agent = proto::Agent::NewStub(node_.agent);
  const auto events = agent->RunWorker(call.context(), request);

  for (proto::WorkerEvent event; events->Read(&event);) {
    if (event.has_log_line()) observer_.logged(event.log_line());
    if (event.has_ended()) EndAsLost(event.ended());
    const std::lock_guard lock(mutex_);
    if (event.has_started_pid()) absl::StrAppend(&name_, " (pid ", event.started_pid(), ")");
    if (event.has_listening_at()) channel_ = Connect(event.listening_at());
    if (event.has_log_line()) last_lines_.push_back(event.log_line());
    if (last_lines_.size() > kLastLines) last_lines_.pop_front();
    changed_.notify_all();
  }
  const grpc::Status status = events->Finish();
  if (WasAnswered(status)) {
    End(status.error_message());
  } else {
    EndAsLost("was lost with its agent: " + status.error_message());
  }
}

void WorkerLink::SendHeartbeats() {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, kStartUpAllowance, [&] { return channel_ || end_reason_; });
  const std::shared_ptr<grpc::ChannelInterface> channel = channel_;
  lock.unlock();
  if (!channel) {
    EndAsLost(absl::StrCat("did not start within ", kStartUpAllowance.count(), " s"));
    return;
  }

  const auto worker = proto::Worker::NewStub(channel);
  const Seconds interval = node_.heartbeat_timeout / kHeartbeatsPerTimeout;
  const SteadyClock clock;
  for (int missed = 0; missed < kHeartbeatsPerTimeout;) {
    const Seconds next = clock.Now() + interval;
    Call call(*this);
    SetDeadline(*call.context(), interval);
    proto::HeartbeatReply reply;
    missed = worker->Heartbeat(call.context(), {}, &reply).ok() ? 0 : missed + 1;
    if (reply.asked_to_stop()) observer_.asked_to_stop();
    if (AwaitEnd(next - clock.Now())) return;
  }
  EndAsLost(absl::StrCat("answered no heartbeat for ", node_.heartbeat_timeout.count(), " s, and was killed"));
}

void WorkerLink::EndAsLost(const std::string& how) {
  std::unique_lock lock(mutex_);
  std::string reason = absl::StrCat(name_, " ", how, last_lines_.empty() ? "" : ". Its last log lines:");
  for (const std::string& line : last_lines_) absl::StrAppend(&reason, "\n  ", line);
  lock.unlock();
  End(reason);
}

bool WorkerLink::AwaitEnd(Seconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return end_reason_.has_value(); });
}

}  // namespace reins
