// The controller's decisions about jobs of many workers: separate generators, new sizes and networks.

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include "base/error.h"
#include "controller/agent/node_address.h"
#include "controller/job_words.h"
#include "proto/lifeline.h"
#include "spec/config/job_config.h"
#include "tests/controller/fake_agent.h"

namespace reins {
namespace {

using proto::Job;
using Result = proto::DriverState::Result;
using Worker = proto::DriverOrders::Worker;
using ::testing::AllOf;
using ::testing::ElementsAre;
using testing::FakeAgent;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

constexpr uint64_t kJob = 1;

// Nodes of two devices. The job has one for its trainers and two for its generators, and the fourth joins late.
class ElasticTest : public testing::ServiceTest {
 protected:
  void Begin(const std::vector<std::string>& overrides = {}) {
    Pass(1, living_);
    proto::Submission submission = Submission("one");
    submission.set_resolved_config(ParseJobConfig(R"(
grpo: {num_prompts_per_step: 12, num_generations_per_prompt: 4}
policy:
  model_name: a/b
  train_global_batch_size: 48
  generation: {colocated: {enabled: false, resources: {num_nodes: 2}}}
data: {train: {dataset_name: arithmetic}}
cluster: {num_nodes: 3, gpus_per_node: 2}
)",
                                                  overrides)
                                       .resolved_json);
    controller_->Submit(submission);
    Run(2);
  }

  void Run(int seconds = 3) { Pass(seconds, living_); }
  Job Status() { return controller_->Get(kJob); }
  proto::DriverState& Driver() { return *n1_.Attempt().mutable_driver(); }

  // Such as "2@n2", or "2@n2-" if it is leaving.
  std::vector<std::string> Generators() {
    std::vector<std::string> names;
    const Job job = Status();
    for (const proto::Generator& generator : job.generators()) {
      names.push_back(absl::StrCat(generator.rank(), "@", generator.node(), generator.leaving() ? "-" : ""));
    }
    return names;
  }

  Worker Listed(int32_t rank) {
    const auto& workers = n1_.driver_orders.workers();
    const auto found = std::ranges::find(workers, rank, &Worker::rank);
    if (found == workers.end()) throw std::out_of_range("the driver is not told of that rank");
    return *found;
  }

  std::string Log() {
    proto::FollowRequest request;
    request.set_id(kJob);
    const proto::FollowReply reply = controller_->Follow(request);
    std::string log;
    for (const proto::LogLine& line : reply.lines()) absl::StrAppend(&log, line.text(), "\n");
    return log;
  }

  static void Kill(FakeAgent& agent, int32_t rank) {
    *agent.Part(rank).mutable_fault() = MakeFault(rank, "was killed by SIGKILL");
    agent.Part(rank).set_done(true);
  }

  void KillNewestGenerator() {
    const proto::Generator newest = *Status().generators().rbegin();
    Kill(newest.node() == "n2" ? n2_ : n3_, newest.rank());
  }

  Job Scale(std::optional<int> generators, std::optional<int> nodes = {}, std::optional<int> per_node = {}) {
    proto::ScaleRequest request;
    request.set_id(kJob);
    if (generators) request.set_generators(*generators);
    if (nodes) request.set_nodes(*nodes);
    if (per_node) request.set_devices_per_node(*per_node);
    return controller_->Scale(request);
  }

  static ClusterConfig ClusterOf(const proto::AttemptLaunch& launch) {
    return ParseJobConfig(launch.submission().resolved_config(), {launch.overrides().begin(), launch.overrides().end()})
        .cluster;
  }

  FakeAgent n1_{"n1", "1", proto::CUDA, 2};
  FakeAgent n2_{"n2", "2", proto::CUDA, 2};
  FakeAgent n3_{"n3", "3", proto::CUDA, 2};
  FakeAgent n4_{"n4", "4", proto::CUDA, 2};
  std::vector<FakeAgent*> living_{&n1_, &n2_, &n3_};
};

TEST_F(ElasticTest, AFirstStartWaitsForEveryGenerator) {
  living_.pop_back();
  Begin();
  EXPECT_THAT(Status().reason(),
              HasSubstr("it needs 2 GPUs + 4 generators, and the nodes that are ready have too few"));
  living_.push_back(&n3_);
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2", "4@n3", "5@n3"));
  EXPECT_EQ(n3_.launch.host(), "address of n3");
  EXPECT_THAT(n3_.launch.job_devices(), ElementsAre(0, 1));
  EXPECT_EQ(controller_->Nodes().nodes(2).devices(1).job(), kJob);
}

TEST_F(ElasticTest, AJobThatCanHaveNoSecondNodeOpensNoPort) {
  Submit("one");
  Run();
  EXPECT_EQ(n1_.launch.job(), kJob);
  EXPECT_EQ(n1_.launch.host(), "");
}

TEST_F(ElasticTest, ADeadGeneratorIsNamedAndReplacedUnderANewRank) {
  Begin();
  Kill(n2_, 3);
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "4@n3", "5@n3", "6@n2"));
  EXPECT_EQ(Listed(3).state(), Worker::LOST);
  EXPECT_EQ(Listed(3).cause(), "generator 3 on n2 was killed by SIGKILL");
  EXPECT_THAT(Log(), HasSubstr("warning: generator 3 on n2 was killed by SIGKILL"));
  EXPECT_THAT(n1_.driver_orders.abort(), IsEmpty());
  EXPECT_EQ(Status().attempts(), 1);
}

TEST_F(ElasticTest, AGeneratorThatTheDriverGivesUpTakesItsGroupAlong) {
  Begin();
  Driver().set_generator_tensor(2);
  *Driver().add_given_up() = MakeFault(3, "answered no heartbeat for 20 s");
  Run(5);
  EXPECT_THAT(Generators(), ElementsAre("4@n3", "5@n3", "6@n2", "7@n2"));
  EXPECT_THAT(Log(), AllOf(HasSubstr("generator 3 on n2 answered no"), HasSubstr("without generators 2 to 3 on n2")));
}

TEST_F(ElasticTest, GroupsLineUpThoughAGeneratorDiedBeforeTheirSizeWasKnown) {
  Begin();
  Kill(n2_, 2);
  Run();
  Driver().set_generator_tensor(2);
  Run(5);
  EXPECT_THAT(Generators(), ElementsAre("4@n3", "5@n3", "8@n2", "9@n2"));
}

TEST_F(ElasticTest, ALostNodesGeneratorsComeBackOnANewOneAheadOfTheQueue) {
  Begin();
  proto::Submission urgent = Submission("urgent");
  urgent.set_priority(9);
  const uint64_t other = controller_->Submit(urgent).id();
  living_.pop_back();
  Run(22);
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2"));
  EXPECT_THAT(Status().reason(), HasSubstr("it needs more generators"));
  EXPECT_THAT(Log(), HasSubstr("generator 4 on n3 was lost with its node"));

  Restart();
  living_.push_back(&n4_);
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2", "6@n4", "7@n4"));
  EXPECT_EQ(std::tuple(Status().attempts(), Status().reason(), StateOf(other)), std::tuple(1, "", Job::QUEUED));
}

TEST_F(ElasticTest, GeneratorsThatKeepDyingAreNotReplacedUntilTheUserAsks) {
  Begin();
  for (int death = 0; death <= kMostReplacements; ++death) {
    ASSERT_EQ(Generators().size(), 4);
    KillNewestGenerator();
    Run(10);
  }
  Run(700);
  EXPECT_EQ(Generators().size(), 3);
  EXPECT_THAT(Status().reason(), HasSubstr("reins scale 1 --generators 4"));
  Scale(4);
  EXPECT_EQ(Generators().size(), 4);
  EXPECT_EQ(Status().reason(), "");
}

TEST_F(ElasticTest, DeathsTogetherOrFarApartAreNotInARow) {
  Begin();
  for (const int32_t rank : {2, 3, 4, 5}) Kill(rank < 4 ? n2_ : n3_, rank);
  Run();
  for (int death = 0; death <= kMostReplacements; ++death) {
    ASSERT_EQ(Generators().size(), 4);
    Run(601);
    KillNewestGenerator();
    Run();
  }
  EXPECT_EQ(Generators().size(), 4);
}

TEST_F(ElasticTest, AJobWhoseOnlyGeneratorKeepsDyingRestarts) {
  Begin({"cluster.num_nodes=2", "cluster.gpus_per_node=1", "policy.generation.colocated.resources.num_nodes=1"});
  Scale(1);
  for (int death = 0; death <= kMostReplacements; ++death) {
    const proto::Generator only = Status().generators(0);
    Kill(only.node() == "n1" ? n1_ : (only.node() == "n2" ? n2_ : n3_), only.rank());
    Run(10);
  }
  EXPECT_THAT(n1_.driver_orders.abort(), AllOf(HasSubstr("4 times in a row"), HasSubstr("SIGKILL")));
}

TEST_F(ElasticTest, ATrainersDeathRestartsTheJobWithTheGeneratorsThatAreLeft) {
  Begin();
  living_.pop_back();
  Run(22);
  Kill(n1_, 0);
  Run(5);
  EXPECT_EQ(std::pair(Status().attempts(), Status().restarts()), std::pair(2, 1));
  EXPECT_EQ(Generators().size(), 2);
  EXPECT_THAT(Status().last_fault(), HasSubstr("reins-worker 0 on n1 was killed"));
}

TEST_F(ElasticTest, ALostTrainerIsNamedThoughTheDriverFailedFirst) {
  Begin({"policy.generation.colocated.enabled=true"});
  living_.pop_back();
  n1_.End(*controller_, Result::TRANSIENT);
  Run(22);
  EXPECT_THAT(Status().last_fault(), HasSubstr("reins-worker 4 on n3 was lost with its node"));
}

TEST_F(ElasticTest, ADrainedNodesGeneratorsFinishTheirWorkAndTheJobRunsOn) {
  Begin();
  controller_->Drain("n3", false);
  Run();
  EXPECT_EQ(Listed(4).state(), Worker::LEAVING);
  EXPECT_EQ(controller_->Nodes().nodes(2).state(), proto::Node::DRAINING);
  for (const int32_t rank : {4, 5}) Driver().add_retired(rank);
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2"));
  EXPECT_EQ(controller_->Nodes().nodes(2).state(), proto::Node::DRAINED);
  EXPECT_FALSE(n1_.driver_orders.stop());
  EXPECT_EQ(Status().last_fault(), "");
}

TEST_F(ElasticTest, TheLastGeneratorsStayUntilOthersHaveADevice) {
  Begin();
  for (const char* node : {"n3", "n2"}) controller_->Drain(node, false);
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2", "4@n3-", "5@n3-"));
  living_.push_back(&n4_);
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2-", "3@n2-", "4@n3-", "5@n3-", "6@n4", "7@n4"));
  EXPECT_FALSE(n1_.driver_orders.stop());
}

TEST_F(ElasticTest, AJobSavesIfItsLastGeneratorsMustLeave) {
  Begin();
  for (FakeAgent* agent : {&n2_, &n3_}) agent->report.set_leaving(true);
  Run();
  EXPECT_TRUE(n1_.driver_orders.stop());
  EXPECT_EQ(Listed(4).state(), Worker::ACTIVE);  // To end the step with.
}

TEST_F(ElasticTest, GeneratorsAreAddedByTheQueuesRulesAndRemovedNewestFirst) {
  Begin();
  proto::Submission urgent = Submission("urgent");
  urgent.set_priority(9);
  const uint64_t other = controller_->Submit(urgent).id();
  Scale(6);
  living_.push_back(&n4_);
  Run();
  EXPECT_EQ(StateOf(other), Job::RUNNING);
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2", "4@n3", "5@n3", "6@n4"));

  Scale(3);
  Restart();
  Run();
  EXPECT_THAT(Generators(), ElementsAre("2@n2", "3@n2", "4@n3", "5@n3-", "6@n4-"));
  EXPECT_EQ(Describe(Status().needs()), "2 GPUs + 3 generators");
  EXPECT_EQ(Status().attempts(), 1);
}

TEST_F(ElasticTest, TrainersAreResizedThroughACheckpointForGood) {
  living_.push_back(&n4_);
  Begin();
  Scale(3, 2);
  Run();
  EXPECT_TRUE(n1_.driver_orders.stop());
  n1_.End(*controller_, Result::STOPPED, 7);
  Restart();
  Run(5);
  EXPECT_EQ(std::tuple(Status().shares_size(), Generators().size(), Status().restarts()), std::tuple(2, 3, 0));
  EXPECT_EQ(ClusterOf(n1_.launch).Trainers(), 4);

  Scale({}, 1, 1);
  controller_->Cancel(kJob, false);
  n1_.End(*controller_, Result::STOPPED, 9);
  Run();
  controller_->Resume(kJob);
  Run();
  const ClusterConfig cluster = ClusterOf(n1_.launch);
  EXPECT_EQ(std::pair(cluster.Trainers(), cluster.generators), std::pair(1L, 3L));
}

TEST_F(ElasticTest, AJobThatCannotRunAtItsNewSizeGoesBack) {
  Begin();
  Scale({}, {}, 1);
  n1_.End(*controller_, Result::STOPPED, 7);
  Run(5);
  ASSERT_EQ(Status().shares(0).devices_size(), 1);
  n1_.End(*controller_, Result::BAD_INPUT, 7);
  Run(5);
  EXPECT_EQ(std::pair(StateOf(kJob), Status().shares(0).devices_size()), std::pair(Job::RUNNING, 2));
  EXPECT_THAT(n1_.launch.overrides(), IsEmpty());
  EXPECT_EQ(Status().last_fault(), "the job cannot run on 1 GPU + 4 generators: the cause");
}

TEST_F(ElasticTest, AFailureAfterAStepAtTheNewSizeIsTheJobsOwn) {
  Begin();
  Scale({}, {}, 1);
  n1_.End(*controller_, Result::STOPPED, 7);
  Run(5);
  n1_.End(*controller_, Result::FAILED, 8);
  Run();
  EXPECT_EQ(StateOf(kJob), Job::FAILED);
}

TEST_F(ElasticTest, ASizeThatCannotWorkIsRefusedAndChangesNothing) {
  Begin({"++policy.dtensor_cfg.tensor_parallel_size=2", "++policy.generation.vllm_cfg.tensor_parallel_size=2"});
  const auto refused = [](const char* why) { return ThrowsMessage<InputError>(HasSubstr(why)); };
  EXPECT_THAT([&] { Scale({}, 1, 1); }, refused("tensor_parallel_size"));
  EXPECT_THAT([&] { Scale({}, 3); }, refused("too few devices"));
  EXPECT_THAT([&] { Scale({}, 1, 4); }, refused("no node that is ready has so many"));
  EXPECT_THAT([&] { Scale(3); }, refused("groups of 2"));
  EXPECT_THAT([&] { Scale(0); }, refused("above 0"));
  EXPECT_THAT([&] { Scale({}, 0); }, refused("at least one trainer"));
  EXPECT_THAT([&] { Scale({}, 1 << 30, 1 << 30); }, refused("at most"));
  Scale(4, 1, 2);
  Run();
  EXPECT_EQ(Describe(Status().needs()), "2 GPUs + 4 generators");
  EXPECT_FALSE(n1_.driver_orders.stop());
}

TEST_F(ElasticTest, AColocatedJobHasNoGeneratorsAndOneThatSavesNothingKeepsItsTrainers) {
  Begin({"policy.generation.colocated.enabled=true", "++checkpointing.enabled=false"});
  EXPECT_THAT([&] { Scale(2); }, ThrowsMessage<InputError>(HasSubstr("colocated.enabled=false")));
  EXPECT_THAT([&] { Scale({}, 2); }, ThrowsMessage<InputError>(HasSubstr("saves no checkpoints")));
}

TEST_F(ElasticTest, AJobWithNoGeneratorLeftWaitsAndKeepsItsTrainers) {
  Begin();
  living_.resize(1);
  Run(100);
  EXPECT_EQ(std::pair(StateOf(kJob), Generators().size()), std::pair(Job::RUNNING, size_t{0}));
  EXPECT_THAT([&] { Scale({}, {}, 1); }, ThrowsMessage<InputError>(HasSubstr("cannot end its step")));
}

TEST_F(ElasticTest, NodesThatCannotReachEachOtherNeverShareAJob) {
  n2_.report.mutable_node()->set_network("the IPv4 loopback of n2");
  Begin();
  EXPECT_THAT(Status().reason(), AllOf(HasSubstr("n2 is on the IPv4 loopback of n2"), HasSubstr("--address")));
  living_.push_back(&n4_);
  Run();
  Scale(5);
  Run();
  EXPECT_THAT(NodesOf(Status()), ElementsAre("n1", "n3", "n4"));
  EXPECT_THAT(Status().reason(), HasSubstr("--address"));
}

TEST(NodeAddress, LoopbackStaysLoopbackAndIsThisHostsAlone) {
  EXPECT_EQ(NodeAddress::Towards("127.0.0.1:7460").host, "127.0.0.1");
  proto::Node node;
  NodeAddress::Of("lo").Describe(node);
  EXPECT_EQ(std::pair(node.address(), node.network()),
            std::pair(std::string("127.0.0.1"), "the IPv4 loopback of " + ThisHost()));
  EXPECT_THAT([] { NodeAddress::Of("0.0.0.0"); }, ThrowsMessage<InputError>(HasSubstr("127.0.0.1 (lo)")));
}

}  // namespace
}  // namespace reins
