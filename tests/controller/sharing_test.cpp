// How the driver shares work out: batches over replicas, and groups over generators.

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <numeric>
#include <set>

#include "controller/driver/batch_split.h"
#include "controller/driver/dealer.h"

namespace reins {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;
using ::testing::Pair;

constexpr SequenceCost kCost{.attention = 0.01};

int Between(int least, int most) { return *rc::gen::resize(100, rc::gen::inRange(least, most + 1)); }

void AddGroup(Batch& batch, int prompt, const std::vector<int>& lengths) {
  for (const int length : lengths)
    batch.samples.push_back({static_cast<int32_t>(batch.prompts.size()), Tokens(length)});
  batch.prompts.emplace_back(prompt);
}

// Token by token: each pays for itself, and for attending to those before it.
double CostOf(const Batch& batch, const std::vector<int32_t>& samples) {
  double cost = 0;
  const auto add = [&](size_t begin, size_t end) {
    for (size_t position = begin; position < end; ++position)
      cost += 1 + (kCost.attention * (static_cast<double>(position) + 0.5));
  };
  std::set<int32_t> paid;
  for (const int32_t index : samples) {
    const Sample& sample = batch.samples[index];
    const size_t prompt = batch.prompts[sample.prompt].size();
    if (paid.insert(sample.prompt).second) add(0, prompt);
    add(prompt, prompt + sample.tokens.size());
  }
  return cost;
}

TEST(SplitBatch, GivesEachSampleToOneReplicaAndNoneMuchMoreThanTheMean) {
  EXPECT_TRUE(rc::check([] {
    const int together = Between(1, 2);
    const int replicas = Between(1, 9);
    Batch batch;
    for (int groups = Between(0, 12); groups > 0; --groups) {
      std::vector<int> lengths(static_cast<size_t>(together) * Between(1, 5));
      for (int& length : lengths) length = Between(0, 1) == 0 ? Between(0, 20) : Between(0, 400);
      if (lengths.size() == 2 && Between(0, 1) == 0) {  // A pair may have two prompts.
        AddGroup(batch, Between(1, 200), {lengths.back()});
        lengths.pop_back();
      }
      AddGroup(batch, Between(1, 200), lengths);
    }

    const auto shares = SplitBatch(batch, replicas, together, kCost);

    RC_ASSERT(std::ssize(shares) == replicas);
    std::vector<int32_t> all;
    double total = 0;
    double dearest = 0;
    double dearest_run = 0;
    for (const std::vector<int32_t>& share : shares) {
      RC_ASSERT(std::ranges::is_sorted(share));
      for (auto run = share.begin(); run != share.end(); run += together) {
        RC_ASSERT(*run % together == 0 && share.end() - run >= together && run[together - 1] == *run + together - 1);
        dearest_run = std::max(dearest_run, CostOf(batch, {run, run + together}));
      }
      all.insert(all.end(), share.begin(), share.end());
      total += CostOf(batch, share);
      dearest = std::max(dearest, CostOf(batch, share));
    }
    std::vector<int32_t> expected(batch.samples.size());
    std::iota(expected.begin(), expected.end(), 0);
    RC_ASSERT(std::ranges::is_permutation(all, expected));
    RC_ASSERT(dearest <= (total / replicas) + dearest_run + 1e-6);
  }));
}

TEST(SplitBatch, KeepsGroupsWholeWhereTheyFitAndSplitsOneThatDoesNot) {
  Batch batch;
  AddGroup(batch, 10, {50, 50});
  EXPECT_THAT(SplitBatch(batch, 3, 1, kCost), ElementsAre(ElementsAre(0), ElementsAre(1), IsEmpty()));
  AddGroup(batch, 10, {50, 50});
  EXPECT_THAT(SplitBatch(batch, 2, 1, kCost), ElementsAre(ElementsAre(0, 1), ElementsAre(2, 3)));
}

TEST(SplitBatch, WeighsALongSampleByItsAttention) {
  Batch batch;
  for (const int length : {1000, 400, 400, 400, 400, 400}) AddGroup(batch, 1, {length});
  EXPECT_THAT(SplitBatch(batch, 2, 1, kCost), ElementsAre(ElementsAre(0), ElementsAre(1, 2, 3, 4, 5)));
}

std::vector<GroupRequest> Requests(uint64_t first, int count, bool urgent = false) {
  std::vector<GroupRequest> requests(count, {.urgent = urgent});
  for (GroupRequest& request : requests) request.id = first++;
  return requests;
}

std::map<int32_t, std::vector<uint64_t>> Deal(Dealer& dealer) {
  std::map<int32_t, std::vector<uint64_t>> ids;
  for (const Dealer::Hand& hand : dealer.Deal()) {
    for (const GroupRequest& request : hand.requests) ids[hand.replica].push_back(request.id);
  }
  return ids;
}

TEST(Dealer, HoldsGroupsUntilThereIsRoomAndThenDealsTheUrgentAndTheOrphanedFirst) {
  Dealer dealer(/*in_rounds=*/false);
  dealer.AddReplica(0, 2);
  dealer.AddReplica(1, 2);
  dealer.Add(Requests(0, 9));
  EXPECT_THAT(Deal(dealer), ElementsAre(Pair(0, ElementsAre(0, 2)), Pair(1, ElementsAre(1, 3))));

  dealer.Add(Requests(100, 1, /*urgent=*/true));
  dealer.Report(0, 1, 0);
  dealer.Finish(0, {0});
  EXPECT_EQ(dealer.RemoveReplica(0), 1);
  EXPECT_FALSE(dealer.Finish(0, {2}));
  EXPECT_THAT(Deal(dealer), IsEmpty());
  dealer.Report(1, 2, 0);
  EXPECT_THAT(Deal(dealer), ElementsAre(Pair(1, ElementsAre(100, 2))));
}

TEST(Dealer, KeepsAShareForAReplicaThatIsClosedForAWhile) {
  Dealer dealer(/*in_rounds=*/false);
  dealer.AddReplica(0, 100);
  dealer.AddReplica(1, 100);
  dealer.SetOpen(1, false);
  dealer.Add(Requests(0, 4));
  EXPECT_THAT(Deal(dealer), ElementsAre(Pair(0, ElementsAre(0, 1))));
  dealer.SetOpen(1, true);
  EXPECT_THAT(Deal(dealer), ElementsAre(Pair(1, ElementsAre(2, 3))));
}

// Replicas that come and go, and keep each conversation's history as an engine would. In turn t the model writes {t}
// and the environment {-1}.
class Conversing {
 public:
  static constexpr int kTurns = 3;

  explicit Conversing(int groups) {
    for (int i = 0; i < 2; ++i) Join();
    std::vector<GroupRequest> requests = Requests(0, groups);
    for (GroupRequest& request : requests) request = {.id = request.id, .responses = 2, .converses = true};
    dealer_.Add(requests);
  }

  void Play(size_t choice, bool may_lose) {
    for (const Dealer::Hand& hand : dealer_.Deal()) Take(hand);
    const auto replica = std::next(replicas_.begin(), static_cast<int64_t>(choice / 8 % replicas_.size()));
    if (choice % 8 < 3) {
      Write(replica->first, replica->second);
    } else if (choice % 8 < 6) {
      Observe();
    } else if (choice % 8 == 6) {
      dealer_.Delivered(replica->first);
    } else if (may_lose) {
      dealer_.RemoveReplica(replica->first);
      replicas_.erase(replica);
      Join();
    }
  }

  int ended() const { return ended_; }
  bool Empty() const {
    return std::ranges::all_of(
        replicas_, [&](const auto& entry) { return dealer_.IsDrained(entry.first) && entry.second.histories.empty(); });
  }

 private:
  using Key = std::pair<uint64_t, int32_t>;
  struct Replica {
    std::map<Key, Tokens> histories;
    std::deque<Key> writing;
    int64_t written = 0;
  };

  void Join() {
    replicas_[joined_];
    dealer_.AddReplica(joined_++, 3);
  }

  void Take(const Dealer::Hand& hand) {
    Replica& replica = replicas_.at(hand.replica);
    for (const GroupRequest& request : hand.requests) {
      for (int32_t i = 0; i < request.responses; ++i) {
        const Key key = replica.writing.emplace_back(request.id, request.first_response + i);
        RC_ASSERT(replica.histories.emplace(key, request.history).second);
      }
    }
    for (const NextTurn& turn : hand.turns) {
      Tokens& history = replica.histories.at({turn.id, turn.response});
      history.insert(history.end(), turn.observation.begin(), turn.observation.end());
      if (turn.Ends()) replica.histories.erase({turn.id, turn.response});
      if (!turn.Ends()) replica.writing.emplace_back(turn.id, turn.response);
    }
  }

  void Write(int32_t id, Replica& replica) {
    if (replica.writing.empty()) return;
    const Key key = replica.writing.front();
    replica.writing.pop_front();
    Tokens& history = replica.histories.at(key);
    const Tokens whole{0, -1, 1, -1};
    const int32_t turn = turns_[key]++;
    RC_ASSERT(history == Tokens(whole.begin(), whole.begin() + (int64_t{2} * turn)));
    history.push_back(turn);
    dealer_.Report(id, ++replica.written, 0);
    RC_ASSERT(dealer_.Finish(id, {key.first, {{.tokens = {turn}}}, key.second}));
    asked_.push_back(key);
  }

  void Observe() {
    if (asked_.empty()) return;
    const Key key = asked_.back();
    asked_.pop_back();
    const bool ends = turns_[key] == kTurns;
    ended_ += ends ? 1 : 0;
    dealer_.Continue({{key.first, key.second, {-1}, ends ? 0 : 1}});
  }

  Dealer dealer_{/*in_rounds=*/true};
  std::map<int32_t, Replica> replicas_;
  std::map<Key, int32_t> turns_;
  std::vector<Key> asked_;
  int32_t joined_ = 0;
  int ended_ = 0;
};

TEST(Dealer, EveryConversationGetsEachTurnOnceWithItsWholeHistoryWhicheverReplicasAreLost) {
  EXPECT_TRUE(rc::check([] {
    const int groups = Between(1, 6);
    Conversing site(groups);
    for (const uint8_t choice : *rc::gen::resize(200, rc::gen::arbitrary<std::vector<uint8_t>>())) {
      site.Play(choice, /*may_lose=*/true);
    }
    for (size_t choice = 0; choice < 1000; ++choice) site.Play(choice, /*may_lose=*/false);
    RC_ASSERT(site.ended() == 2 * groups && site.Empty());
  }));
}

// Group i takes lengths[i] rounds. Replicas play their hands in the order of `turns`, and then in a ring.
// Returns each group's replica, and how many hands that had played before.
std::map<uint64_t, std::pair<int32_t, int>> PlayRounds(int32_t replicas, const std::vector<int>& lengths,
                                                       const std::vector<uint8_t>& turns) {
  struct Player {
    std::deque<Dealer::Hand> hands;
    std::vector<int> ends;
    int played = 0;
  };
  std::vector<Player> players(replicas);
  Dealer dealer(/*in_rounds=*/true);
  for (int32_t replica = 0; replica < replicas; ++replica) dealer.AddReplica(replica, 3);
  dealer.Add(Requests(0, static_cast<int>(lengths.size())));
  std::map<uint64_t, std::pair<int32_t, int>> places;
  for (size_t turn = 0; places.size() < lengths.size() && turn < 100'000; ++turn) {
    for (Dealer::Hand& hand : dealer.Deal()) players[hand.replica].hands.push_back(std::move(hand));
    const auto replica = static_cast<int32_t>((turn < turns.size() ? turns[turn] : turn) % replicas);
    Player& player = players[replica];
    if (player.hands.empty()) continue;
    for (const GroupRequest& request : player.hands.front().requests) {
      places[request.id] = {replica, player.played};
      player.ends.push_back(player.played + lengths[request.id]);
    }
    ++player.played;
    const int64_t ended = std::ranges::count_if(player.ends, [&](int end) { return end <= player.played; });
    dealer.Report(replica, ended, player.hands.front().round);
    player.hands.pop_front();
  }
  return places;
}

TEST(Dealer, InRoundsDealsTheSameWhicheverReplicaIsFaster) {
  EXPECT_TRUE(rc::check([] {
    const int32_t replicas = Between(1, 4);
    std::vector<int> lengths(Between(0, 60));
    for (int& length : lengths) length = Between(1, 9);
    const auto places =
        PlayRounds(replicas, lengths, *rc::gen::resize(200, rc::gen::arbitrary<std::vector<uint8_t>>()));
    RC_ASSERT(places.size() == lengths.size());
    RC_ASSERT(places == PlayRounds(replicas, lengths, {}));
  }));
}

}  // namespace
}  // namespace reins
