// The controller and agent, driving a real worker process that has a fake engine.

#include <gmock/gmock.h>
#include <grpcpp/impl/service_type.h>
#include <sys/wait.h>

#include <future>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "controller/agent.h"
#include "controller/private_cluster.h"
#include "controller/remote_groups.h"
#include "data/models/model_files.h"
#include "proto/rpc.h"
#include "tests/support/files.h"
#include "tests/workers/fake_engine.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using testing::FakeEngine;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr Seconds kPatient{120};

fs::path FakeWorker() { return fs::read_symlink("/proc/self/exe").replace_filename("fake_worker"); }

// Every test also checks that no process and no temporary folder outlives it.
class ClusterTest : public ::testing::Test {
 protected:
  void SetUp() override {
    fs::create_directory(Temporary());
    setenv("TMPDIR", Temporary().c_str(), 1);
  }

  void TearDown() override {
    unsetenv("TMPDIR");
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
    EXPECT_TRUE(fs::is_empty(Temporary()));
  }

  fs::path Temporary() const { return folder_.path() / "tmp"; }

  JobConfig Job(int64_t steps = 3) const {
    return ParseJobConfig(
        R"(
bench:
  model: {model_type: llama, architectures: [LlamaForCausalLM], vocab_size: 64, hidden_size: 64,
          intermediate_size: 64, num_hidden_layers: 1, num_attention_heads: 1}
  prompts: 2
  generations: 4
  prompt_tokens: 8
  median: 12
  cap: 16
)",
        {"++bench.steps=" + std::to_string(steps), "++logger.log_dir=" + folder_.path().string()});
  }

  // What a short job prints.
  std::vector<std::string> RunToItsEnd(Seconds heartbeat_timeout = kPatient) const {
    const PrivateCluster cluster(FakeWorker(), heartbeat_timeout);
    std::vector<std::string> lines;
    const JobClient client = cluster.Client();
    const JobResult result =
        client.Watch(client.Submit(Job(1)), [&](const JobEvent& event) { lines.push_back(event.text); });
    EXPECT_EQ(result.outcome, Outcome::kFinished);
    return lines;
  }

  testing::TempFolder folder_;
};

class GroupsTest : public ClusterTest {
 protected:
  struct Worker {
    Worker(const fs::path& program, Seconds heartbeat_timeout)
        : agent(MakeAgent(program)),
          server({agent.get()}, std::nullopt),
          link({server.InProcessChannel(), heartbeat_timeout}, {[](const std::string&) {}, [] {}, [] {}}) {}

    std::unique_ptr<grpc::Service> agent;
    RpcServer server;
    WorkerLink link;
    RemoteGroups groups;
  };

  void TearDown() override {
    worker_.reset();
    ClusterTest::TearDown();
  }

  Groups Start(Seconds heartbeat_timeout = kPatient, const fs::path& program = FakeWorker(),
               const fs::path& value_weights = {}) {
    worker_ = std::make_unique<Worker>(program, heartbeat_timeout);
    const JobConfig job = Job();
    Model model;
    model.config = job.bench->model_config;
    model.stop_token_ids = {12};
    model.value = {.shape = {.scalar_head = true}, .config = model.config, .folder = value_weights};
    worker_->groups = LoadGroups(worker_->link, job, model, [this] { ++first_tokens_; });
    return worker_->groups.View();
  }

  static GeneratedGroup Generate(const Groups& groups, TokenId first_token) {
    groups.generation->Submit({{.prompt = {first_token}, .max_new_tokens = 5}});
    return groups.generation->Next();
  }

  std::unique_ptr<Worker> worker_;
  int first_tokens_ = 0;
};

TEST_F(GroupsTest, GeneratesUntilAStopToken) {
  const Groups groups = Start();
  const Response stopped = Generate(groups, 10).responses.at(0);
  EXPECT_THAT(stopped.tokens, ElementsAre(10, 11, 12));
  EXPECT_EQ(stopped.stop_reason, StopReason::kStopToken);
  EXPECT_EQ(Generate(groups, 20).responses.at(0).stop_reason, StopReason::kLength);
  EXPECT_EQ(first_tokens_, 1);
  EXPECT_EQ(groups.policy->Usage().at("decode_steps"), 2);
}

TEST_F(GroupsTest, RequestsInManyChunksReachTheEngineTogether) {
  const Groups groups = Start();
  std::vector<GroupRequest> requests(300, {.prompt = Tokens(10'000, 1)});
  for (size_t i = 0; i < requests.size(); ++i) requests[i].id = i;
  groups.generation->Submit(requests);

  for (int waiting = 300; waiting > 0; --waiting) {
    const GeneratedGroup group = groups.generation->Next();
    ASSERT_EQ(group.id, waiting - 1);
    ASSERT_THAT(group.responses.at(0).log_probs, ElementsAre(-waiting));
  }
}

TEST_F(GroupsTest, AStepOfTwentyMillionTokensArrivesAsOneBatch) {
  const Groups groups = Start();
  Batch batch{.prompts = {{1}}};
  std::vector<float> expected;
  for (TokenId sample = 0; sample < 2500; ++sample) {
    batch.samples.push_back({0, Tokens(8000, sample)});
    expected.insert(expected.end(), 8000, -static_cast<float>(sample));
  }
  batch.per_token[column::kAdvantage] = expected;

  groups.policy->BeginStep({.tokens = 2e7, .sequences = 3, .positive_tokens = 4});
  const Accumulated accumulated = groups.policy->Accumulate(batch);

  EXPECT_TRUE(accumulated.scores == expected);
  EXPECT_EQ(accumulated.metrics,
            (Metrics{{"loss", 0}, {"positive_tokens", 4}, {"samples", 2500}, {"sequences", 3}, {"tokens", 2e7}}));
  EXPECT_EQ(groups.policy->ApplyStep({.learning_rate = 3, .weight_decay = 1}).grad_norm, 2);
}

TEST_F(GroupsTest, EachRoleScoresWithItsOwnWeights) {
  const Groups groups = Start();
  const Batch batch{.prompts = {{1}}, .samples = {{0, {3, 4}}}};
  EXPECT_THAT(groups.policy->Score(batch), ElementsAre(-3, -4));
  EXPECT_THAT(groups.reference->Score(batch), ElementsAre(-6, -8));
  EXPECT_THAT(groups.value->Score(batch), ElementsAre(-9, -12));
}

TEST_F(GroupsTest, EachRoleHasItsOwnStepWhichEvaluationLeavesAlone) {
  const Groups groups = Start();
  const Batch batch{.prompts = {{1}}, .samples = {{0, {3}}}};
  groups.policy->BeginStep({.tokens = 1});
  groups.value->BeginStep({.tokens = 2});

  const Accumulated evaluated = groups.value->Evaluate(batch, {.tokens = 3});

  EXPECT_THAT(evaluated.scores, ElementsAre(-9));
  EXPECT_EQ(evaluated.metrics.at("tokens"), 3);
  EXPECT_EQ(groups.value->Accumulate(batch).metrics.at("tokens"), 2);
  EXPECT_EQ(groups.policy->Accumulate(batch).metrics.at("tokens"), 1);
}

TEST_F(GroupsTest, TrainsOnWhileBothRolesStatesAreWritten) {
  const Groups groups = Start();
  const fs::path policy = folder_.Write("caf\xE9/hold", "").parent_path();
  const fs::path value = folder_.Write("value/hold", "").parent_path();
  groups.policy->ApplyStep({.learning_rate = 1});
  groups.value->ApplyStep({.learning_rate = 2});

  auto policy_saved = std::async(std::launch::async, groups.policy->BeginSave(policy, /*with_optimizer=*/true));
  auto value_saved = std::async(std::launch::async, groups.value->BeginSave(value, /*with_optimizer=*/false));
  EXPECT_EQ(groups.policy->ApplyStep({.learning_rate = 10}).grad_norm, 11);
  EXPECT_EQ(groups.value->ApplyStep({.learning_rate = 10}).grad_norm, 12);
  for (const fs::path& folder : {policy, value}) fs::remove(folder / "hold");
  policy_saved.get();
  value_saved.get();

  EXPECT_TRUE(fs::exists(policy / "optimizer"));
  EXPECT_FALSE(fs::exists(value / "optimizer"));
  EXPECT_EQ(ReadFile(policy / kPrecisionFile), "float32\n");
  groups.policy->Load(policy);
  groups.value->Load(value);
  EXPECT_EQ(groups.policy->ApplyStep({}).grad_norm, 1);
  EXPECT_EQ(groups.value->ApplyStep({}).grad_norm, 2);
}

TEST_F(GroupsTest, AFailedWriteFailsTheSaveAndNotTheWorker) {
  const Groups groups = Start();
  const std::function<void()> wait = groups.policy->BeginSave(folder_.path() / "absent", true);
  EXPECT_THAT(wait, ThrowsMessage<Error>(HasSubstr("cannot write")));
  EXPECT_EQ(groups.policy->ApplyStep({.learning_rate = 1}).grad_norm, 1);
}

TEST_F(GroupsTest, ASaveFailsWhenItsWorkerDies) {
  const Groups groups = Start();
  const std::function<void()> wait = groups.policy->BeginSave(folder_.Write("state/hold", "").parent_path(), true);
  EXPECT_THROW(Generate(groups, FakeEngine::kCrash), Error);
  EXPECT_THAT(wait, ThrowsMessage<Error>(HasSubstr("killed by SIGKILL")));
}

TEST_F(GroupsTest, BadInputStaysBadInput) {
  EXPECT_THAT([&] { Start(kPatient, FakeWorker(), "nowhere"); }, ThrowsMessage<InputError>("nowhere has no weights"));
  EXPECT_THAT([&] { Start().generation->Submit({{}}); }, ThrowsMessage<InputError>("a prompt is empty"));
}

TEST_F(GroupsTest, AnEngineFailureArrivesHoweverLongItsMessage) {
  EXPECT_THAT([&] { Generate(Start(), FakeEngine::kThrow); }, ThrowsMessage<Error>(HasSubstr("the device failed")));
}

TEST_F(GroupsTest, ADeadWorkerIsNamedWithItsSignalAndLastWords) {
  const Groups groups = Start();
  const auto named = ThrowsMessage<Error>(
      AllOf(HasSubstr("reins-worker (pid "), HasSubstr("killed by SIGKILL"), HasSubstr("about to fail")));
  EXPECT_THAT([&] { Generate(groups, FakeEngine::kCrash); }, named);
  EXPECT_THAT([&] { groups.policy->Usage(); }, named);
}

TEST_F(GroupsTest, AFrozenWorkerIsKilled) {
  EXPECT_THAT([&] { Generate(Start(Seconds(2)), FakeEngine::kFreeze); },
              ThrowsMessage<Error>(HasSubstr("answered no heartbeat for 2 s")));
}

TEST_F(GroupsTest, ACallMayOutlastTheHeartbeatTimeoutUntilTheLinkIsEnded) {
  const Groups groups = Start(Seconds(2));
  const std::jthread ender([&] {
    std::this_thread::sleep_for(Seconds(3));
    worker_->link.End("enough");
  });
  EXPECT_THAT([&] { Generate(groups, FakeEngine::kNeverFinish); }, ThrowsMessage<Error>("enough"));
}

TEST_F(GroupsTest, AWorkerThatCannotStartSaysWhy) {
  EXPECT_THAT([&] { Start(kPatient, folder_.path() / "absent"); },
              ThrowsMessage<Error>(HasSubstr("absent: No such file")));

  const fs::path broken = folder_.Write("broken", "#!/bin/sh\nseq 1000\necho libtorch.so is missing >&2\nexit 127\n");
  fs::permissions(broken, fs::perms::owner_all);
  EXPECT_THAT([&] { Start(kPatient, broken); },
              ThrowsMessage<Error>(AllOf(HasSubstr("exited with status 127. Its last log lines:\n  992\n"),
                                         HasSubstr("libtorch.so is missing"))));
}

TEST_F(GroupsTest, TheSocketIsInAPrivateFolder) {
  Start();
  const fs::directory_iterator folder(Temporary());
  EXPECT_EQ(folder->status().permissions(), fs::perms::owner_all);
  EXPECT_TRUE(fs::directory_iterator(*folder)->is_socket());
}

TEST_F(GroupsTest, WorksWhereTheTemporaryFolderCannotHoldASocket) {
  for (const std::string& name : {std::string(120, 'x'), std::string("100%25 odd?#")}) {
    fs::create_directory(folder_.path() / name);
    setenv("TMPDIR", (folder_.path() / name).c_str(), 1);
    EXPECT_EQ(Generate(Start(), 10).responses.size(), 1);
  }
}

TEST_F(ClusterTest, RunsASubmittedJobAndReplaysItsEvents) {
  const PrivateCluster cluster(FakeWorker(), kPatient);
  const JobClient client = cluster.Client();
  const uint64_t job = client.Submit(Job());

  for (int watcher = 0; watcher < 2; ++watcher) {
    std::map<JobEvent::Kind, std::vector<std::string>> events;
    const JobResult result =
        client.Watch(job, [&](const JobEvent& event) { events[event.kind].push_back(event.text); });

    EXPECT_EQ(result.outcome, Outcome::kFinished);
    EXPECT_EQ(result.steps, 3);
    ASSERT_EQ(result.step_metrics.size(), 3);
    EXPECT_EQ(result.step_metrics[2].at("engine/peak_memory_bytes"), 0x1p40);
    EXPECT_EQ(result.log_folder, folder_.path() / "exp_001");
    EXPECT_THAT(events[JobEvent::kDevice], ElementsAre("a fake device"));
    EXPECT_EQ(events[JobEvent::kFirstToken].size(), 1);
  }
  EXPECT_THROW(client.Stop(job + 1), InputError);
}

TEST_F(ClusterTest, AFinishedJobsWorkerRunsItsExitHandlers) {
  EXPECT_THAT(RunToItsEnd(), Contains("worker: exit handlers ran"));
}

TEST_F(ClusterTest, AWorkerThatHangsAtExitIsKilledAndItsJobStillFinishes) {
  setenv("FAKE_WORKER_HANGS_AT_EXIT", "1", 1);
  EXPECT_THAT(RunToItsEnd(Seconds(2)), Contains("worker: exit handlers ran"));
  unsetenv("FAKE_WORKER_HANGS_AT_EXIT");
}

TEST_F(ClusterTest, WorkersSpinBrieflyUnlessTheUserChoseOtherwise) {
  unsetenv("OMP_WAIT_POLICY");
  setenv("GOMP_SPINCOUNT", "7", 1);
  EXPECT_THAT(RunToItsEnd(), Contains("worker: spin count 7"));
  unsetenv("GOMP_SPINCOUNT");
  EXPECT_THAT(RunToItsEnd(), Contains("worker: spin count 2000"));
  setenv("OMP_WAIT_POLICY", "ACTIVE", 1);
  EXPECT_THAT(RunToItsEnd(), Contains("worker: spin count unset"));
  unsetenv("OMP_WAIT_POLICY");
}

TEST_F(ClusterTest, StopsAJobAfterItsStep) {
  const PrivateCluster cluster(FakeWorker(), kPatient);
  const JobClient client = cluster.Client();
  const uint64_t job = client.Submit(Job(100'000));
  const JobResult result = client.Watch(job, [&](const JobEvent& event) {
    if (event.kind == JobEvent::kFirstToken) client.Stop(job);
  });
  EXPECT_EQ(result.outcome, Outcome::kStopped);
  EXPECT_GE(result.steps, 1);
}

TEST_F(ClusterTest, ACancelledJobRecordsItsFailure) {
  const PrivateCluster cluster(FakeWorker(), kPatient);
  const JobClient client = cluster.Client();
  const uint64_t job = client.Submit(Job(100'000));
  const auto cancel = [&](const JobEvent& event) {
    if (event.kind == JobEvent::kFirstToken) client.Cancel(job);
  };
  EXPECT_THAT([&] { client.Watch(job, cancel); }, ThrowsMessage<Error>(HasSubstr("ended at once")));
  EXPECT_EQ(ReadJson(folder_.path() / "exp_001/status.json").at("status"), "failed");
}

TEST_F(ClusterTest, EndsItsJobsWhenItIsDestroyed) {
  const PrivateCluster cluster(FakeWorker(), kPatient);
  EXPECT_EQ(cluster.Client().Submit(Job(100'000)), 1);
}

}  // namespace
}  // namespace reins
