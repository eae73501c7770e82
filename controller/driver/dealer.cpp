#include "controller/driver/dealer.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/error.h"

namespace reins {

void Dealer::AddReplica(int32_t replica, int64_t room) { replicas_[replica].room = room; }

void Dealer::SetOpen(int32_t replica, bool open) { replicas_.at(replica).open = open; }

int64_t Dealer::RemoveReplica(int32_t replica) {
  auto removed = replicas_.extract(replica);
  if (!removed) return 0;
  std::multimap<Key, GroupRequest>& unfinished = removed.mapped().unfinished;
  for (auto entry = unfinished.rbegin(); entry != unfinished.rend(); ++entry) Requeue(std::move(entry->second));
  for (auto& [key, listener] : listeners_) {
    if (listener.replica == replica) listener.replica.reset();
  }
  return std::ssize(unfinished) + removed.mapped().listeners;
}

void Dealer::Add(const std::vector<GroupRequest>& requests) {
  for (const GroupRequest& request : requests) {
    in_rounds_ &= !request.converses;
    waiting_responses_ += request.responses;
    QueueOf(request).push_back(request);
  }
}

void Dealer::Continue(std::vector<NextTurn> turns) {
  for (NextTurn& turn : turns) {
    auto entry = listeners_.extract({turn.id, turn.response});
    REINS_CHECK(!entry.empty());
    auto& [request, host] = entry.mapped();
    request.history.insert(request.history.end(), turn.observation.begin(), turn.observation.end());
    request.max_new_tokens = turn.max_new_tokens;
    request.stop_strings = turn.stop_strings;
    if (!host) {
      if (!turn.Ends()) Requeue(std::move(request));
      continue;
    }
    Replica& replica = replicas_.at(*host);
    --replica.listeners;
    if (!turn.Ends()) {
      ++replica.given;
      replica.unfinished.emplace(entry.key(), std::move(request));
    }
    replica.turns.push_back(std::move(turn));
  }
}

void Dealer::Delivered(int32_t replica) {
  if (const auto found = replicas_.find(replica); found != replicas_.end()) found->second.delivering = false;
}

void Dealer::Report(int32_t replica, int64_t ended_responses, int64_t round) {
  const auto found = replicas_.find(replica);
  if (found == replicas_.end()) return;
  found->second.ended = ended_responses;
  if (found->second.rounds.contains(round)) found->second.rounds[round] = ended_responses;
}

bool Dealer::Finish(int32_t replica, const GeneratedGroup& group) {
  const auto found = replicas_.find(replica);
  if (found == replicas_.end()) return false;
  auto entry = found->second.unfinished.extract({group.id, group.first_response});
  REINS_CHECK(!entry.empty());
  if (GroupRequest& request = entry.mapped(); request.converses) {
    const Tokens& reply = group.responses.at(0).tokens;
    request.history.insert(request.history.end(), reply.begin(), reply.end());
    listeners_.emplace(entry.key(), Listener{std::move(request), replica});
    ++found->second.listeners;
  }
  return true;
}

bool Dealer::IsDrained(int32_t replica) const {
  return replicas_.at(replica).unfinished.empty() && replicas_.at(replica).listeners == 0;
}

std::vector<Dealer::Hand> Dealer::Deal() {
  std::vector<Hand> hands;
  for (bool again = true; again && CountEndedResponses();) {
    std::map<int32_t, std::vector<GroupRequest>> dealt = Fill();
    again = false;
    const int64_t round = in_rounds_ && HasWaiting() ? ++last_round_ : 0;
    for (auto& [id, replica] : replicas_) {
      if (round > 0 && replica.open) {
        replica.rounds[round] = std::nullopt;
        hands.push_back({id, std::move(dealt[id]), round});
        again = true;
      } else if (dealt.contains(id) || !replica.rounds.empty()) {
        replica.rounds.clear();
        hands.push_back({id, std::move(dealt[id])});
      }
    }
  }
  for (auto& [id, replica] : replicas_) {
    if (replica.turns.empty() || std::exchange(replica.delivering, true)) continue;
    hands.push_back({.replica = id, .turns = std::exchange(replica.turns, {})});
  }
  return hands;
}

void Dealer::Replica::Take(const GroupRequest& request) {
  given += request.responses;
  for (int32_t i = 0; i < (request.converses ? request.responses : 1); ++i) {
    GroupRequest& kept = unfinished.emplace(Key{request.id, request.first_response + i}, request)->second;
    kept.first_response += i;
    if (request.converses) kept.responses = 1;
  }
}

void Dealer::Requeue(GroupRequest request) {
  waiting_responses_ += request.responses;
  std::deque<GroupRequest>& queue = QueueOf(request);
  queue.push_front(std::move(request));
}

// False if a replica has yet to report the round that the next one is dealt from.
bool Dealer::CountEndedResponses() {
  const auto is_late = [](const auto& entry) {
    const auto& rounds = entry.second.rounds;
    return rounds.size() == 2 && !rounds.begin()->second;
  };
  if (std::ranges::any_of(replicas_, is_late)) return false;
  for (auto& [id, replica] : replicas_) {
    if (replica.rounds.empty()) replica.counted = replica.ended;
    if (replica.rounds.size() == 2)
      replica.counted = replica.rounds.extract(replica.rounds.begin()).mapped().value_or(0);
  }
  return true;
}

std::map<int32_t, std::vector<GroupRequest>> Dealer::Fill() {
  std::map<int32_t, std::vector<GroupRequest>> dealt;
  if (!HasWaiting()) return dealt;
  int64_t responses = waiting_responses_;
  for (const auto& [id, replica] : replicas_) responses += replica.InHand();

  std::set<std::pair<int64_t, int32_t>> takers;
  const auto offer = [&](int32_t id, const Replica& replica) {
    // No more than its share, or the first to reopen after an update would take everything.
    const bool below_share = replica.InHand() * std::ssize(replicas_) < responses;
    if (replica.open && below_share && replica.InHand() < replica.room) takers.emplace(replica.InHand(), id);
  };
  for (const auto& [id, replica] : replicas_) offer(id, replica);
  while (HasWaiting() && !takers.empty()) {
    const int32_t id = takers.extract(takers.begin()).value().second;
    std::deque<GroupRequest>& queue = urgent_.empty() ? ordinary_ : urgent_;
    const GroupRequest& request = dealt[id].emplace_back(std::move(queue.front()));
    queue.pop_front();
    Replica& replica = replicas_.at(id);
    replica.Take(request);
    waiting_responses_ -= request.responses;
    offer(id, replica);
  }
  return dealt;
}

}  // namespace reins
