#include "controller/driver/replica_pool.h"

#include <limits>
#include <utility>

#include "base/error.h"
#include "base/pulse.h"
#include "proto/chunks.h"
#include "proto/worker.grpc.pb.h"

namespace reins {
namespace {

// Beyond its rows, so that a row which falls free is filled before the news has come here and an answer gone back.
int64_t RoomOf(const ReplicaPool::Replica& replica) {
  if (replica.alone) return std::numeric_limits<int64_t>::max();
  return replica.decode_rows + (replica.decode_rows / 2) + 1;
}

void SendHand(const Submission& work, int64_t round, CallSet* calls, WorkerLink& link) {
  proto::Generation::Stub stub(link.AwaitChannel());
  WorkerLink::Call call(link, calls);
  google::protobuf::Empty reply;
  const auto stream = stub.Submit(call.context(), &reply);
  proto::RequestChunk first;
  first.set_round(round);
  stream->Write(first);
  Send(work, WriteTo(*stream));
  stream->WritesDone();
  call.Check(stream->Finish());
}

}  // namespace

void ReplicaPool::Submit(const std::vector<GroupRequest>& requests) {
  const std::lock_guard lock(mutex_);
  dealer_.Add(requests);
  Deal();
}

void ReplicaPool::Continue(std::vector<NextTurn> turns) {
  const std::lock_guard lock(mutex_);
  dealer_.Continue(std::move(turns));
  Deal();
}

std::vector<GeneratedGroup> ReplicaPool::TakeFinished(Seconds patience) {
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, patience, [&] { return failure_ || interrupted_ || !finished_.empty(); });
  interrupted_ = false;
  if (failure_) std::rethrow_exception(failure_);
  if (!finished_.empty()) Pulse();
  return std::exchange(finished_, {});
}

void ReplicaPool::Interrupt() {
  const std::lock_guard lock(mutex_);
  interrupted_ = true;
  changed_.notify_all();
}

void ReplicaPool::Add(int32_t id, const Replica& replica) {
  const std::lock_guard lock(mutex_);
  replicas_[id] = replica;
  dealer_.AddReplica(id, RoomOf(replica));
  for (int64_t rank = replica.first; rank < replica.first + replica.ranks; ++rank) {
    replica.team->Listen(
        rank, [this, id, calls = replica.team->calls()](int64_t, WorkerLink& link) { Gather(id, calls, link); });
  }
  Deal();
}

void ReplicaPool::SetOpen(int32_t id, bool open) {
  const std::lock_guard lock(mutex_);
  dealer_.SetOpen(id, open);
  Deal();
}

int64_t ReplicaPool::Remove(int32_t id) {
  const std::lock_guard lock(mutex_);
  replicas_.erase(id);
  const int64_t unfinished = dealer_.RemoveReplica(id);
  Deal();
  return unfinished;
}

bool ReplicaPool::HasWaiting() {
  const std::lock_guard lock(mutex_);
  return dealer_.HasWaiting();
}

bool ReplicaPool::IsDrained(int32_t id) {
  const std::lock_guard lock(mutex_);
  return dealer_.IsDrained(id);
}

void ReplicaPool::Fail(const std::exception_ptr& error) {
  const std::lock_guard lock(mutex_);
  if (!failure_) failure_ = error;
  changed_.notify_all();
}

void ReplicaPool::Deal() {
  for (Dealer::Hand& dealt : dealer_.Deal()) {
    const Replica& replica = replicas_.at(dealt.replica);
    const auto work = std::make_shared<const Submission>(Submission{std::move(dealt.requests), std::move(dealt.turns)});
    const auto send = [this, work, id = dealt.replica, round = dealt.round, replica](int64_t rank, WorkerLink& link) {
      SendHand(*work, round, replica.team->calls(), link);
      if (rank == replica.first && !work->turns.empty()) NoteDelivery(id);
    };
    replica.team->Post(replica.first, replica.ranks, send);
  }
}

void ReplicaPool::NoteDelivery(int32_t id) {
  const std::lock_guard lock(mutex_);
  dealer_.Delivered(id);
  Deal();
}

void ReplicaPool::Gather(int32_t id, CallSet* calls, WorkerLink& link) {
  proto::Generation::Stub stub(link.AwaitChannel());
  WorkerLink::Call call(link, calls);
  const auto stream = stub.Finished(call.context(), {});
  GeneratedGroup group;
  for (proto::GeneratedChunk chunk; stream->Read(&chunk);) {
    if (chunk.first_token()) std::call_once(first_token_, hooks_.on_first_token);
    if (chunk.has_headway()) {
      const std::lock_guard lock(mutex_);
      dealer_.Report(id, chunk.headway().ended_responses(), chunk.headway().round());
      Deal();
    }
    Append(chunk, group);
    if (!chunk.ends_group()) continue;
    {
      const std::lock_guard lock(mutex_);
      if (dealer_.Finish(id, group)) finished_.push_back(std::move(group));
      changed_.notify_all();
    }
    group = {};
    hooks_.on_finished();
  }
  call.Check(stream->Finish());
  throw TransientError("the worker has stopped generating");
}

}  // namespace reins
