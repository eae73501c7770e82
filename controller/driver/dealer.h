#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <optional>
#include <utility>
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
//
// A conversation's turns go at once to the replica that has its cache, open or not. Their times are the environment's,
// so the first conversation puts an end to rounds.
class Dealer {
 public:
  struct Hand {
    int32_t replica = 0;
    std::vector<GroupRequest> requests;
    int64_t round = 0;  // 0: the replica runs on by itself.
    std::vector<NextTurn> turns;
  };

  explicit Dealer(bool in_rounds) : in_rounds_(in_rounds) {}

  // It takes groups while it is open, and has fewer responses in hand than `room`.
  void AddReplica(int32_t replica, int64_t room);
  void SetOpen(int32_t replica, bool open);
  // Its unfinished groups wait again, ahead of the others, and each of its conversations goes on alone. Returns how
  // many they are.
  int64_t RemoveReplica(int32_t replica);

  void Add(const std::vector<GroupRequest>& requests);
  void Continue(std::vector<NextTurn> turns);
  // The replica has taken its last hand of turns. Until then more gather here, so that a call carries many.
  void Delivered(int32_t replica);

  // What the replicas report. `round` is the one that ended there, or 0. Finish is false for a replica that was
  // removed.
  void Report(int32_t replica, int64_t ended_responses, int64_t round);
  bool Finish(int32_t replica, const GeneratedGroup& group);

  // What to send now, in this order. Call it after each change.
  std::vector<Hand> Deal();

  bool HasWaiting() const { return !urgent_.empty() || !ordinary_.empty(); }
  bool IsDrained(int32_t replica) const;

 private:
  using Key = std::pair<uint64_t, int32_t>;  // A request's id, and its first response.

  // A conversation that awaits its next turn.
  struct Listener {
    GroupRequest request;            // What would take it up elsewhere.
    std::optional<int32_t> replica;  // Null once that is gone.
  };

  struct Replica {
    int64_t room = 0;
    bool open = true;
    std::multimap<Key, GroupRequest> unfinished;
    int64_t listeners = 0;
    std::vector<NextTurn> turns;  // Not yet dealt.
    bool delivering = false;
    int64_t given = 0;  // These three count responses, since start-up.
    int64_t ended = 0;
    int64_t counted = 0;                               // Those of `ended` that decisions may know of.
    std::map<int64_t, std::optional<int64_t>> rounds;  // Dealt and not yet counted, with `ended` at their ends.

    int64_t InHand() const { return given - counted; }
    void Take(const GroupRequest& request);
  };

  std::deque<GroupRequest>& QueueOf(const GroupRequest& request) { return request.urgent ? urgent_ : ordinary_; }
  void Requeue(GroupRequest request);
  bool CountEndedResponses();
  std::map<int32_t, std::vector<GroupRequest>> Fill();

  bool in_rounds_;
  std::map<int32_t, Replica> replicas_;
  std::map<Key, Listener> listeners_;
  std::deque<GroupRequest> urgent_;
  std::deque<GroupRequest> ordinary_;
  int64_t waiting_responses_ = 0;
  int64_t last_round_ = 0;
};

}  // namespace reins
