#include "controller/driver/worker_link.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "proto/heartbeat.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"

namespace reins {

void CallSet::Add(grpc::ClientContext* call) {
  const std::lock_guard lock(mutex_);
  calls_.insert(call);
  if (cancelled_) call->TryCancel();
}

void CallSet::Remove(grpc::ClientContext* call) {
  const std::lock_guard lock(mutex_);
  calls_.erase(call);
}

void CallSet::Cancel() {
  const std::lock_guard lock(mutex_);
  cancelled_ = true;
  for (grpc::ClientContext* call : calls_) call->TryCancel();
}

bool CallSet::cancelled() {
  const std::lock_guard lock(mutex_);
  return cancelled_;
}

WorkerLink::Call::Call(WorkerLink& link, CallSet* set)
    : link_(link), set_(set), context_(std::make_unique<grpc::ClientContext>()) {
  link_.calls_.Add(context());
  if (set_ != nullptr) set_->Add(context());
}

WorkerLink::Call::~Call() {
  link_.calls_.Remove(context());
  if (set_ != nullptr) set_->Remove(context());
}

void WorkerLink::Call::Check(const grpc::Status& status) {
  if (!WasAnswered(status)) {
    // A connection breaks before the controller can tell why.
    if (link_.vital_ && (set_ == nullptr || !set_->cancelled())) link_.AwaitEnd(2 * link_.heartbeat_timeout_);
    link_.ThrowIfEnded();
  }
  ThrowIfFailed(status);
}

WorkerLink::WorkerLink(Access access, Seconds heartbeat_timeout, bool vital)
    : access_(std::move(access)), heartbeat_timeout_(heartbeat_timeout), vital_(vital) {}

WorkerLink::~WorkerLink() {
  End("the worker is no longer needed");
  if (heartbeat_sender_.joinable()) heartbeat_sender_.join();
}

void WorkerLink::Connect(const std::string& address) {
  const std::lock_guard lock(mutex_);
  if (channel_ || end_reason_) return;
  address_ = address;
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

std::string WorkerLink::AwaitAddress() {
  AwaitChannel();
  return address_;
}

WorkerLink::Signs WorkerLink::signs() {
  const std::lock_guard lock(mutex_);
  return signs_;
}

void WorkerLink::Refresh() {
  if (const Signs last = signs(); last.heard && !last.silent) SendHeartbeat();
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
  calls_.Cancel();
  changed_.notify_all();
}

void WorkerLink::EndUnlessConnected() {
  if (const std::lock_guard lock(mutex_); channel_) return;
  End("the worker is no longer needed");
}

void WorkerLink::ThrowIfEnded() {
  const std::lock_guard lock(mutex_);
  if (end_reason_) throw TransientError(*end_reason_);
}

void WorkerLink::SendHeartbeats() {
  const AwakeClock clock(heartbeat_timeout_);
  for (Seconds heard = clock.Now(); clock.Now() - heard < heartbeat_timeout_;) {
    const Seconds next = clock.Now() + HeartbeatInterval(heartbeat_timeout_);
    if (SendHeartbeat()) heard = clock.Now();
    if (AwaitEnd(next - clock.Now())) return;
  }
  const std::lock_guard lock(mutex_);
  signs_.fault = absl::StrCat("answered no heartbeat for ", heartbeat_timeout_.count(), " s");
  if (!signs_.heard && !address_.starts_with("unix")) {
    absl::StrAppend(&*signs_.fault, ", and never has at ", address_,
                    ". If the job's first node cannot reach that, give `reins agent` another --address");
  }
}

bool WorkerLink::SendHeartbeat() {
  const std::lock_guard one_at_a_time(heartbeat_mutex_);
  Call call(*this);
  SetDeadline(*call.context(), HeartbeatInterval(heartbeat_timeout_));
  proto::HeartbeatReply reply;
  const bool answered = proto::Worker::Stub(channel_).Heartbeat(call.context(), {}, &reply).ok();
  const std::lock_guard lock(mutex_);
  signs_.silent = !answered;
  if (!answered) return false;
  signs_ = {.heard = true,
            .asked_to_stop = reply.asked_to_stop(),
            .busy = reply.busy(),
            .pulses = reply.pulses(),
            .team_calls = reply.team_calls(),
            .collectives = reply.collectives(),
            .usage = {reply.usage().begin(), reply.usage().end()}};
  return true;
}

bool WorkerLink::AwaitEnd(Seconds patience) {
  std::unique_lock lock(mutex_);
  return changed_.wait_for(lock, patience, [&] { return end_reason_.has_value(); });
}

}  // namespace reins
