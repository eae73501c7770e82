#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

#include "algorithms/groups.h"
#include "controller/driver/dealer.h"
#include "controller/driver/remote_team.h"

namespace reins {

// Generation over any number of replicas, which may come and go: sends them what a Dealer decides, and gathers what
// they finish. Colocated generators need nothing more. Thread-safe.
class ReplicaPool final : public GenerationGroup {
 public:
  // One tensor group.
  struct Replica {
    RemoteTeam* team = nullptr;
    int64_t first = 0;  // Of its ranks in that team.
    int64_t ranks = 1;
    int64_t decode_rows = 0;
    bool alone = false;  // There will never be another, so nothing is held back from it.
  };

  // These are called on any thread, with no lock held.
  struct Hooks {
    std::function<void()> on_first_token;  // Once: a replica's first decode step has returned.
    std::function<void()> on_finished = [] {};
  };

  // The teams must be closed before it is destroyed.
  ReplicaPool(bool must_repeat, Hooks hooks) : hooks_(std::move(hooks)), dealer_(must_repeat) {}

  void Submit(const std::vector<GroupRequest>& requests) override;
  void Continue(std::vector<NextTurn> turns) override;
  std::vector<GeneratedGroup> TakeFinished(Seconds patience) override;
  void Interrupt() override;
  void UpdateWeights() override {}

  // These are as in Dealer.
  void Add(int32_t id, const Replica& replica);
  void SetOpen(int32_t id, bool open);
  int64_t Remove(int32_t id);
  bool HasWaiting();
  bool IsDrained(int32_t id);

  // From now on TakeFinished throws the first error given.
  void Fail(const std::exception_ptr& error);

 private:
  void Deal();
  void NoteDelivery(int32_t id);
  void Gather(int32_t id, CallSet* calls, WorkerLink& link);

  const Hooks hooks_;
  std::once_flag first_token_;

  std::mutex mutex_;
  std::condition_variable changed_;
  Dealer dealer_;
  std::map<int32_t, Replica> replicas_;
  std::vector<GeneratedGroup> finished_;
  bool interrupted_ = false;
  std::exception_ptr failure_;
};

}  // namespace reins
