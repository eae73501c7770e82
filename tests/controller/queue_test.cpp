#include "controller/service/queue.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include <numeric>
#include <random>
#include <set>

namespace reins {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::Key;

OpenNode Node(const std::string& name, int32_t devices, int32_t free) {
  OpenNode node{.name = name, .devices = devices, .free = std::vector<int32_t>(free)};
  std::iota(node.free.begin(), node.free.end(), 0);
  return node;
}

std::string ReasonOf(const Placements& placements, uint64_t job) {
  return placements.reasons.at(std::map(placements.waiting.begin(), placements.waiting.end()).at(job));
}

TEST(Queue, AnInterruptedJobGoesFirstThenPriorityThenAge) {
  const std::vector<WaitingJob> jobs{{1}, {2}, {3, 5}, {4, 9}, {.id = 5, .priority = -9, .interrupted = true}};
  EXPECT_THAT(Queue().Place(jobs, {Node("a", 8, 1)}).starts, ElementsAre(Key(5)));
  EXPECT_THAT(Queue().Place(jobs, {Node("a", 8, 2)}).starts, ElementsAre(Key(4), Key(5)));
  EXPECT_THAT(Queue().Place(jobs, {Node("a", 8, 4)}).starts, ElementsAre(Key(1), Key(3), Key(4), Key(5)));
}

TEST(Queue, ALargeJobKeepsTheNodesNearestToFreeAndLeavesTheRest) {
  const Placements placements = Queue().Place({{.id = 1, .nodes = 2, .devices_per_node = 8}, {2}, {3}},
                                              {Node("a", 8, 8), Node("b", 8, 1), Node("c", 8, 7)});
  ASSERT_THAT(placements.starts, ElementsAre(Key(2)));
  EXPECT_EQ(placements.starts.at(2).at(0).node(), "b");
  EXPECT_EQ(ReasonOf(placements, 1), "it needs 2 nodes of 8 GPUs, and waits for other jobs to end");
  EXPECT_THAT(ReasonOf(placements, 3), HasSubstr("kept for job 1"));
}

TEST(Queue, AJobThatCanNeverFitSaysSoAndBlocksNone) {
  const Placements placements = Queue().Place(
      {{.id = 1, .nodes = 2, .devices_per_node = 8}, {.id = 2, .kind = proto::CPU}, {3}}, {Node("a", 8, 8)});
  EXPECT_THAT(placements.starts, ElementsAre(Key(3)));
  EXPECT_THAT(ReasonOf(placements, 1), HasSubstr("only 1 ready node has so many"));
  EXPECT_THAT(ReasonOf(placements, 2), HasSubstr("reins agent --cpu"));
}

TEST(Queue, FillsTheFullestNodeButAvoidsTheOneThatFailed) {
  const std::vector nodes{Node("a", 8, 8), Node("b", 8, 2)};
  EXPECT_EQ(Queue().Place({{1}}, nodes).starts.at(1).at(0).node(), "b");
  EXPECT_EQ(Queue().Place({{.id = 1, .avoided_node = "b"}}, nodes).starts.at(1).at(0).node(), "a");
  EXPECT_EQ(Queue().Place({{.id = 1, .avoided_node = "b"}}, {nodes[1]}).starts.at(1).at(0).node(), "b");
}

TEST(Queue, AGroupOfGeneratorsSpansNodesOnlyIfNoneHasRoom) {
  const auto nodes_of = [](const std::vector<OpenNode>& nodes) {
    const WaitingJob more{.id = 1, .nodes = 0, .generators = 4, .least_generators = 2, .group_size = 2};
    std::string names;
    Placements placements = Queue().Place({more}, nodes);
    for (const proto::Generator& generator : placements.generators[1]) names += generator.node();
    return names;
  };
  EXPECT_EQ(nodes_of({Node("a", 8, 3), Node("b", 8, 8), Node("c", 8, 5)}), "cccc");
  EXPECT_EQ(nodes_of({Node("a", 8, 1), Node("b", 8, 3), Node("c", 8, 3)}), "bbcc");
  EXPECT_EQ(nodes_of({Node("a", 8, 1), Node("b", 8, 3)}), "bbab");
  EXPECT_EQ(nodes_of({Node("a", 8, 3)}), "aa");
}

TEST(Queue, DevicesAreKeptForAGroupOfGeneratorsOnlyIfItCouldEverStart) {
  WaitingJob more{.id = 1, .nodes = 0, .generators = 4, .least_generators = 4, .group_size = 4, .devices_held = 4};
  EXPECT_THAT(ReasonOf(Queue().Place({more, {2}}, {Node("a", 8, 2)}), 2), HasSubstr("kept for job 1"));
  more.devices_held = 6;
  EXPECT_THAT(Queue().Place({more, {2}}, {Node("a", 8, 2)}).starts, ElementsAre(Key(2)));
}

// Urgent small jobs keep coming, faster than the cluster can take them.
TEST(Queue, NoJobStarvesAndNoDeviceIsGivenTwice) {
  EXPECT_TRUE(rc::check([](uint32_t seed) {
    std::mt19937 random(seed);
    const auto draw = [&](int most) { return static_cast<int32_t>(1 + (random() % most)); };
    std::vector<OpenNode> nodes{Node("0", 4, 4), Node("1", 4, 4), Node("2", 4, 4)};
    constexpr uint64_t kLarge = 5;
    std::vector<WaitingJob> waiting;
    std::multimap<int, proto::Share> running;  // By the time of its end.
    Queue queue;
    uint64_t next_id = 1;
    for (; next_id <= kLarge; ++next_id) waiting.push_back({next_id, -1000, false, proto::CUDA, draw(3), draw(4)});

    for (int time = 0; waiting.empty() || waiting.front().id <= kLarge; ++time) {
      RC_ASSERT(time < 200);
      for (; running.contains(time); running.erase(running.find(time))) {
        const proto::Share& share = running.find(time)->second;
        std::ranges::copy(share.devices(), std::back_inserter(nodes[std::stoi(share.node())].free));
      }
      while (waiting.size() < 30) waiting.push_back({.id = next_id++, .priority = 1000, .devices_per_node = draw(2)});

      const Placements placements = queue.Place(waiting, nodes);
      RC_ASSERT(placements.starts.size() + placements.waiting.size() == waiting.size());
      for (const auto& [id, shares] : placements.starts) {
        const auto job = std::ranges::find(waiting, id, &WaitingJob::id);
        const int end = time + draw(5);
        std::set<std::string> names;
        for (const proto::Share& share : shares) {
          names.insert(share.node());
          RC_ASSERT(share.devices_size() == job->devices_per_node);
          for (const int32_t device : share.devices()) {
            RC_ASSERT(std::erase(nodes[std::stoi(share.node())].free, device) == 1U);
          }
          running.emplace(end, share);
        }
        RC_ASSERT(std::ssize(names) == job->nodes);
        waiting.erase(job);
      }
    }
  }));
}

}  // namespace
}  // namespace reins
