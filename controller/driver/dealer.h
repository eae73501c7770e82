#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <vector>

#include "spec/generation.h"

namespace reins {

// Decides which replica generates which group. A group waits here until a replica has room, and then goes to the one
// with the fewest responses in hand.
//
// Room appears at times that differ from run to run, so a run that must repeat deals in rounds for as long as groups
// wait. A round is a fixed number of decode steps on every replica, and each is dealt from the replicas' reports of the
// last but one. So decisions depend on decode steps and not on time, and a replica has its next round before it needs
// it.
class Dealer {
 public:
  struct Hand {
    int32_t replica = 0;
    std::vector<GroupRequest> requests;
    int64_t round = 0;  // 0: the replica runs on by itself.
  };

  explicit Dealer(bool in_rounds) : in_rounds_(in_rounds) {}

  // It takes groups while it is open, and has fewer responses in hand than `room`.
  void AddReplica(int32_t replica, int64_t room);
  void SetOpen(int32_t replica, bool open);
  // Its unfinished groups wait again, ahead of the others. Returns how many they are.
  int64_t RemoveReplica(int32_t replica);

  void Add(const std::vector<GroupRequest>& requests);

  // What the replicas report. `round` is the one that ended there, or 0. Finish is false for a replica that was
  // removed.
  void Report(int32_t replica, int64_t ended_responses, int64_t round);
  bool Finish(int32_t replica, uint64_t group);

  // What to send now, in this order. Call it after each change.
  std::vector<Hand> Deal();

  bool HasWaiting() const { return !urgent_.empty() || !ordinary_.empty(); }
  bool IsDrained(int32_t replica) const { return replicas_.at(replica).unfinished.empty(); }

 private:
  struct Replica {
    int64_t room = 0;
    bool open = true;
    std::multimap<uint64_t, GroupRequest> unfinished;
    int64_t given = 0;  // These three count responses, since start-up.
    int64_t ended = 0;
    int64_t counted = 0;                               // Those of `ended` that decisions may know of.
    std::map<int64_t, std::optional<int64_t>> rounds;  // Dealt and not yet counted, with `ended` at their ends.

    int64_t InHand() const { return given - counted; }
  };

  std::deque<GroupRequest>& QueueOf(const GroupRequest& request) { return request.urgent ? urgent_ : ordinary_; }
  bool CountEndedResponses();
  std::map<int32_t, std::vector<GroupRequest>> Fill();

  const bool in_rounds_;
  std::map<int32_t, Replica> replicas_;
  std::deque<GroupRequest> urgent_;
  std::deque<GroupRequest> ordinary_;
  int64_t waiting_responses_ = 0;
  int64_t last_round_ = 0;
};

}  // namespace reins
