#include "controller/driver/worker_link.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "proto/heartbeat.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"

namespace reins {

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
  // A connection breaks before the controller can tell why.
  if (!WasAnswered(status) && link_.AwaitEnd(2 * link_.heartbeat_timeout_)) link_.ThrowIfEnded();
  ThrowIfFailed(status);
}

WorkerLink::WorkerLink(Access access, Seconds heartbeat_timeout)
    : access_(std::move(access)), heartbeat_timeout_(heartbeat_timeout) {}

WorkerLink::~WorkerLink() {
  End("the worker is no longer needed");
  if (heartbeat_sender_.joinable()) heartbeat_sender_.join();
}

void WorkerLink::Connect(const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (channel_) return;
  channel_ = reins::Connect(address, access_);
  heartbeat_sender_ = std::thread([this] { SendHeartbeats(); });
  changed_.notify_all();
}

std::shared_ptr<grpc::ChannelInterface> WorkerLink::AwaitChannel() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return channel_ || end_reason_; });
  if (end_reason_) throw TransientError(*end_reason_);
  return channel_;
}

WorkerLink::Signs WorkerLink::signs() {
  const std::lock_guard lock(mutex_);
  return signs_;
}

void WorkerLink::Dismiss() {
  if (const std::lock_guard lock(mutex_); !channel_) return;
  Call call(*this);
  SetDeadline(*call.context(), heartbeat_timeout_);
  google::protobuf::Empty reply;
  // The status tells nothing: the worker may be gone before its reply is.
  static_cast<void>(proto::Worker::NewStub(channel_)->Exit(call.context(), {}, &reply));
}

void WorkerLink::End(const std::string& reason) {
  const std::lock_guard lock(mutex_);
  if (end_reason_) return;
  end_reason_ = reason;
  for (grpc::ClientContext* call : calls_) call->TryCancel();
  changed_.notify_all();
}

void WorkerLink::ThrowIfEnded() {
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw TransientError(*end_reason_);
}

void WorkerLink::SendHeartbeats() {
  const auto worker = proto::Worker::NewStub(channel_);
  const Seconds interval = HeartbeatInterval(heartbeat_timeout_);
  const AwakeClock clock(heartbeat_timeout_);
  for (Seconds heard = clock.Now(); clock.Now() - heard < heartbeat_timeout_;) {
    const Seconds next = clock.Now() + interval;
    Call call(*this);
    SetDeadline(*call.context(), interval);
    if (proto::HeartbeatReply reply; worker->Heartbeat(call.context(), {}, &reply).ok()) {
      heard = clock.Now();
      const std::lock_guard lock(mutex_);
      signs_ = {true, reply.asked_to_stop(), reply.busy(), reply.pulses()};
    }
    if (AwaitEnd(next - clock.Now())) return;
  }
  const std::lock_guard lock(mutex_);
  signs_.fault = absl::StrCat("answered no heartbeat for ", heartbeat_timeout_.count(), " s");
}

bool WorkerLink::AwaitEnd(Seconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return end_reason_.has_value(); });
}

}  // namespace reins
