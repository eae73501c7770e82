// The groups over gRPC, to a real worker process that has a fake engine.

#include <gmock/gmock.h>

#include <future>

#include "base/files.h"
#include "controller/driver/remote_groups.h"
#include "data/models/model_files.h"
#include "tests/controller/fake_cluster.h"
#include "tests/workers/fake_engine.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using testing::FakeEngine;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class GroupsTest : public testing::ProcessTest {
 protected:
  struct Worker {
    explicit Worker(Seconds heartbeat_timeout) : link(process.access, heartbeat_timeout) {
      link.Connect(process.address);
    }

    testing::LoneWorker process;
    WorkerLink link;
    RemoteGroups groups;
  };

  void TearDown() override {
    worker_.reset();
    ProcessTest::TearDown();
  }

  Groups Start(Seconds heartbeat_timeout = testing::kPatient, const fs::path& value_weights = {}) {
    worker_ = std::make_unique<Worker>(heartbeat_timeout);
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

TEST_F(GroupsTest, ASaveFailsWhenItsLinkEnds) {
  const Groups groups = Start();
  const std::function<void()> wait = groups.policy->BeginSave(folder_.Write("state/hold", "").parent_path(), true);
  worker_->link.End("the worker died");
  EXPECT_THAT(wait, ThrowsMessage<TransientError>("the worker died"));
  EXPECT_THAT([&] { groups.policy->Usage(); }, ThrowsMessage<TransientError>("the worker died"));
}

TEST_F(GroupsTest, BadInputStaysBadInput) {
  EXPECT_THAT([&] { Start(testing::kPatient, "nowhere"); }, ThrowsMessage<InputError>("nowhere has no weights"));
  EXPECT_THAT([&] { Start().generation->Submit({{}}); }, ThrowsMessage<InputError>("a prompt is empty"));
}

TEST_F(GroupsTest, ADeviceFailureIsTransientAndArrivesHoweverLongItsMessage) {
  EXPECT_THAT([&] { Generate(Start(), FakeEngine::kThrow); },
              ThrowsMessage<TransientError>(HasSubstr("the device failed")));
}

TEST_F(GroupsTest, ACallMayOutlastTheHeartbeatTimeoutUntilTheLinkIsEnded) {
  const Groups groups = Start(Seconds(2));
  const std::jthread ender([&] {
    std::this_thread::sleep_for(Seconds(3));
    worker_->link.End(worker_->link.signs().fault.value_or("enough"));
  });
  EXPECT_THAT([&] { Generate(groups, FakeEngine::kNeverFinish); }, ThrowsMessage<Error>("enough"));
}

}  // namespace
}  // namespace reins
