// The groups over gRPC, to real worker processes that have a fake engine.

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>

#include <future>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "base/pulse.h"
#include "controller/driver/remote_groups.h"
#include "data/models/model_files.h"
#include "tests/controller/fake_cluster.h"
#include "tests/workers/fake_engine.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using ::testing::_;
using ::testing::ElementsAre;
using testing::FakeEngine;
using ::testing::HasSubstr;
using ::testing::StartsWith;
using ::testing::ThrowsMessage;
using Listed = proto::DriverOrders::Worker;

struct Shape {
  int32_t trainers = 1;
  int32_t generators = 0;
  int tensor = 1;
  int generator_tensor = 1;
  int value_tensor = 1;
  bool async = false;
  bool in_flight = false;
  Seconds heartbeat_timeout = testing::kPatient;
  Seconds stall_timeout = testing::kPatient;
  fs::path value_weights;
};

JobConfig PpoJob(const Shape& shape) {
  const bool separate = shape.generators > 0;
  std::vector<std::string> overrides{
      absl::StrCat("++cluster.gpus_per_node=", shape.trainers + shape.generators),
      absl::StrCat("++policy.dtensor_cfg.tensor_parallel_size=", shape.tensor),
      absl::StrCat("++value.dtensor_cfg.tensor_parallel_size=", shape.value_tensor),
      absl::StrCat("++ppo.async_ppo.enabled=", shape.async ? "true" : "false"),
      absl::StrCat("++ppo.async_ppo.in_flight_weight_updates=", shape.in_flight ? "true" : "false")};
  if (separate) {
    overrides.insert(overrides.end(),
                     {"++policy.generation.colocated.enabled=false",
                      absl::StrCat("++policy.generation.colocated.resources.gpus_per_node=", shape.generators),
                      absl::StrCat("++policy.generation.vllm_cfg.tensor_parallel_size=", shape.generator_tensor)});
  }
  return ParseJobConfig(R"(
ppo: {num_prompts_per_step: 4, num_generations_per_prompt: 2}
loss_fn: {reference_policy_kl_penalty: 0.1, use_importance_sampling_correction: true}
policy: {model_name: none, train_global_batch_size: 8}
value: {model_name: none, train_global_batch_size: 8}
data: {train: {dataset_name: arithmetic}}
cluster: {device: cpu}
)",
                        overrides);
}

// Workers, a roster and the groups, with this object in the place of the agent and the controller.
class Site {
 public:
  explicit Site(const Shape& shape)
      : roster_({access_, shape.trainers, shape.heartbeat_timeout, shape.stall_timeout}, SteadyClock().Now()),
        watch_([this](const std::stop_token& stop) { Watch(stop); }) {
    AddWorkers(shape.trainers + shape.generators);
    Model model;
    model.config =
        R"({"model_type": "llama", "architectures": ["LlamaForCausalLM"], "vocab_size": 64, "hidden_size": 64,
                       "intermediate_size": 64, "num_hidden_layers": 1, "num_attention_heads": 4})";
    model.shape = ParseModelShape(Json::parse(model.config), "a test");
    model.stop_token_ids = {12};
    model.value = {.shape = model.shape, .config = model.config, .folder = shape.value_weights};
    model.value->shape.scalar_head = true;
    groups_ = std::make_unique<RemoteGroups>(roster_, PpoJob(shape), model, [this] { ++first_tokens_; });
  }

  // A worker's device is its rank, which the fake engine's traces show.
  void AddWorkers(int count) {
    for (int i = 0; i < count; ++i) {
      proto::ProcessLaunch launch;
      launch.set_heartbeat_timeout_seconds(testing::kPatient.count());
      launch.set_device(orders_.workers_size());
      proto::Keys& keys = *launch.mutable_attempt()->mutable_keys();
      keys.set_certificate(access_.certificate);
      keys.set_private_key(access_.private_key);
      keys.set_token(access_.token);
      const ChildProcess& process = workers_.emplace_back(
          ChildProcess::Start{{testing::FakePrograms().worker}, {}, "/", launch.SerializeAsString()});
      proto::Process told;
      while (!ReceivePacket(process.lifeline(), told)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
      Listed& listed = *orders_.add_workers();
      listed.set_rank(launch.device());
      listed.set_address(told.address());
    }
    roster_.Obey(orders_);
  }

  void Mark(int32_t rank, Listed::State state) {
    orders_.mutable_workers(rank)->set_state(state);
    roster_.Obey(orders_);
  }

  void Signal(int32_t rank, int signal) {
    const pid_t pid = workers_.at(rank).pid();
    kill(pid, signal);
    // Its threads may otherwise run on for a moment.
    if (siginfo_t stopped{}; signal == SIGSTOP) waitid(P_PID, pid, &stopped, WSTOPPED | WNOWAIT);
  }

  proto::DriverState AwaitState(const std::function<bool(const proto::DriverState&)>& holds) {
    proto::DriverState state;
    for (roster_.Report(state); !holds(state); roster_.Report(state)) std::this_thread::sleep_for(Seconds(0.001));
    return state;
  }

  Roster& roster() { return roster_; }
  Groups View() const { return groups_->View(); }
  int first_tokens() const { return first_tokens_; }

 private:
  void Watch(const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(Seconds(0.01))) {
      if (const std::optional<proto::Fault> fault = roster_.Look(SteadyClock().Now(), pulses)) {
        roster_.End(absl::StrCat("worker ", fault->rank(), " ", fault->how()));
      }
    }
  }

  const Access access_ = Access::Make();
  std::deque<ChildProcess> workers_;
  proto::DriverOrders orders_;
  Roster roster_;
  std::atomic<int> first_tokens_ = 0;
  std::unique_ptr<RemoteGroups> groups_;
  std::jthread watch_;
};

// Where, at which of its decode steps, and under which weights a group was finished.
struct Trace {
  int32_t worker = 0;
  int32_t step = 0;
  int32_t weights = 0;
  int32_t version = 0;

  bool operator==(const Trace&) const = default;
};

class GroupsTest : public testing::ProcessTest {
 protected:
  void TearDown() override {
    site_.reset();
    ProcessTest::TearDown();
  }

  Groups Start(const Shape& shape = {}) {
    site_.reset();
    next_id_ = 0;
    finished_.clear();
    site_ = std::make_unique<Site>(shape);
    const Groups groups = site_->View();
    groups.generation->UpdateWeights();
    return groups;
  }

  GeneratedGroup Next(const Groups& groups) {
    while (finished_.empty()) {
      std::ranges::move(groups.generation->TakeFinished(testing::kPatient), std::back_inserter(finished_));
    }
    GeneratedGroup group = std::move(finished_.front());
    finished_.pop_front();
    return group;
  }

  // The traces of that many turns of conversations, by request and response.
  std::map<std::pair<uint64_t, int32_t>, Tokens> Turns(const Groups& groups, size_t count) {
    std::map<std::pair<uint64_t, int32_t>, Tokens> traces;
    while (traces.size() < count) {
      const GeneratedGroup turn = Next(groups);
      traces[{turn.id, turn.first_response}] = turn.responses.at(0).tokens;
    }
    return traces;
  }

  static GroupRequest Conversing(uint64_t id) {
    return {.id = id, .prompt = {FakeEngine::kTrace, 1}, .responses = 2, .converses = true};
  }

  GeneratedGroup Generate(const Groups& groups, TokenId first_token) {
    groups.generation->Submit({{.prompt = {first_token}, .max_new_tokens = 5}});
    return Next(groups);
  }

  // Each group takes that many decode steps.
  void Submit(const Groups& groups, const std::vector<TokenId>& steps) {
    std::vector<GroupRequest> requests;
    requests.reserve(steps.size());
    for (const TokenId own : steps)
      requests.push_back({.id = next_id_++, .prompt = {FakeEngine::kTrace, own}, .responses = 2});
    groups.generation->Submit(requests);
  }

  std::map<uint64_t, Trace> Collect(const Groups& groups, size_t count) {
    std::map<uint64_t, Trace> traces;
    while (traces.size() < count) {
      const GeneratedGroup group = Next(groups);
      const Response& response = group.responses.at(0);
      const Trace trace{response.tokens.at(0), response.tokens.at(1), response.tokens.at(2), response.weight_version};
      EXPECT_TRUE(traces.emplace(group.id, trace).second);
    }
    return traces;
  }

  // The workers that answer a few short requests, all of which must have those weights.
  std::set<int32_t> WorkersWith(const Groups& groups, int32_t weights) {
    Submit(groups, std::vector(6, 1));
    std::set<int32_t> workers;
    for (const auto& [id, trace] : Collect(groups, 6)) {
      EXPECT_EQ(trace.weights, weights);
      workers.insert(trace.worker);
    }
    return workers;
  }

  static void Train(const Groups& groups, double change) {
    groups.policy->ApplyStep({.learning_rate = change});
    groups.generation->UpdateWeights();
  }

  // Two samples, of which the second goes to the second replica.
  static Batch SecondReplicaGets(FakeEngine::Fault fault) {
    return {.prompts = {{1}, {fault}}, .samples = {{0, {3, 4, 5}}, {1, {3}}}};
  }

  std::unique_ptr<Site> site_;
  uint64_t next_id_ = 0;
  std::deque<GeneratedGroup> finished_;
};

TEST_F(GroupsTest, GeneratesUntilAStopToken) {
  const Groups groups = Start();
  const Response stopped = Generate(groups, 10).responses.at(0);
  EXPECT_THAT(stopped.tokens, ElementsAre(10, 11, 12));
  EXPECT_EQ(stopped.stop_reason, StopReason::kStopToken);
  EXPECT_EQ(Generate(groups, 20).responses.at(0).stop_reason, StopReason::kLength);
  EXPECT_EQ(site_->first_tokens(), 1);
  EXPECT_EQ(groups.policy->Usage().at("decode_steps"), 2);
}

TEST_F(GroupsTest, RequestsInManyChunksReachTheEngineTogether) {
  const Groups groups = Start();
  std::vector<GroupRequest> requests(300, {.prompt = Tokens(10'000, 1)});
  for (size_t i = 0; i < requests.size(); ++i) requests[i].id = i;
  groups.generation->Submit(requests);

  for (int waiting = 300; waiting > 0; --waiting) {
    const GeneratedGroup group = Next(groups);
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
  batch.per_token[column::kAdvantage].assign(expected.size(), 1);

  groups.policy->BeginStep({.tokens = 2e7, .sequences = 3, .positive_tokens = 4});
  const Accumulated accumulated = groups.policy->Accumulate(batch);

  EXPECT_TRUE(accumulated.scores == expected);
  EXPECT_EQ(accumulated.metrics, (Metrics{{"loss", 0},
                                          {"positive_tokens", 4},
                                          {"samples", 2500},
                                          {"samples_min", 2500},
                                          {"samples_max", 2500},
                                          {"sequences", 3},
                                          {"tokens", 2e7},
                                          {"advantage", 2e7}}));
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
  site_->roster().End("the worker died");
  EXPECT_THAT(wait, ThrowsMessage<TransientError>("the worker died"));
  EXPECT_THAT([&] { groups.policy->Usage(); }, ThrowsMessage<TransientError>("the worker died"));
}

TEST_F(GroupsTest, BadInputStaysBadInput) {
  EXPECT_THAT([&] { Start({.value_weights = "nowhere"}); }, ThrowsMessage<InputError>("nowhere has no weights"));
  const Groups groups = Start();
  groups.generation->Submit({{}});
  EXPECT_THAT([&] { Next(groups); }, ThrowsMessage<InputError>("a prompt is empty"));
}

TEST_F(GroupsTest, ADeviceFailureIsTransientAndArrivesHoweverLongItsMessage) {
  EXPECT_THAT([&] { Generate(Start(), FakeEngine::kThrow); },
              ThrowsMessage<TransientError>(HasSubstr("the device failed")));
}

TEST_F(GroupsTest, ACallMayOutlastTheHeartbeatTimeoutUntilTheLinkIsEnded) {
  const Groups groups = Start({.heartbeat_timeout = Seconds(2)});
  const std::jthread ender([&] {
    std::this_thread::sleep_for(Seconds(3));
    site_->roster().End("enough");
  });
  EXPECT_THAT([&] { Generate(groups, FakeEngine::kNeverFinish); }, ThrowsMessage<Error>("enough"));
}

TEST_F(GroupsTest, EachRoleSplitsABatchOverItsOwnReplicasAndMergesWhatTheyAnswer) {
  const Groups groups = Start({.trainers = 4, .tensor = 2});
  const Batch batch{.prompts = {{1}, {2}}, .samples = {{0, {1}}, {0, {}}, {0, {2, 3, 4, 5, 6, 7}}, {1, {8, 9}}}};
  EXPECT_THAT(groups.policy->Score(batch), ElementsAre(-1, -2, -3, -4, -5, -6, -7, -8, -9));
  EXPECT_THAT(groups.value->Score(batch), ElementsAre(-3, -6, -9, -12, -15, -18, -21, -24, -27));

  // Each replica reports the denominator that it was given, so their sum counts the replicas.
  const Metrics policy = groups.policy->Evaluate(batch, {.tokens = 1}).metrics;
  EXPECT_EQ(std::tuple(policy.at("tokens"), policy.at("samples"), policy.at("samples_min"), policy.at("samples_max")),
            std::tuple(2, 4, 1, 3));
  const Metrics value = groups.value->Evaluate(batch.Slice(0, 1), {.tokens = 1}).metrics;
  EXPECT_EQ(std::tuple(value.at("tokens"), value.at("samples"), value.at("samples_min")), std::tuple(4, 1, 1));
}

TEST_F(GroupsTest, ALossIsSentOnlyTheColumnsThatItReads) {
  const Groups groups = Start();
  Batch batch{.prompts = {{1}},
              .samples = {{0, {1, 2}}},
              .per_token = {{column::kAdvantage, {1, 2}}, {column::kReturn, {3, 4}}, {column::kTokenMask, {1, 1}}}};
  const auto columns = [&](TrainingGroup& model) {
    Metrics metrics = model.Evaluate(batch, {}).metrics;
    std::erase_if(metrics, [&](const auto& metric) { return !batch.per_token.contains(metric.first); });
    return metrics;
  };
  EXPECT_EQ(columns(*groups.policy), (Metrics{{column::kAdvantage, 3}}));
  batch.per_token[column::kTokenMask] = {0, 1};
  EXPECT_EQ(columns(*groups.value), (Metrics{{column::kReturn, 7}, {column::kTokenMask, 1}}));
}

TEST_F(GroupsTest, EveryRankSavesAndLoads) {
  const Groups groups = Start({.trainers = 2});
  groups.policy->ApplyStep({.learning_rate = 1});
  groups.policy->BeginSave(folder_.path(), true)();
  groups.policy->Load(folder_.path());
  fs::remove(folder_.path() / "weight1");
  EXPECT_THAT([&] { groups.policy->Load(folder_.path()); }, ThrowsMessage<Error>(HasSubstr("weight1")));
}

TEST_F(GroupsTest, TheErrorOfOneRankIsToldWhileItsPeersStillWaitForIt) {
  EXPECT_THAT([&] { Start({.trainers = 2}).policy->Score(SecondReplicaGets(FakeEngine::kRefuse)); },
              ThrowsMessage<InputError>("a prompt is refused"));
  EXPECT_THAT([&] { Start({.trainers = 2}).policy->Score(SecondReplicaGets(FakeEngine::kThrow)); },
              ThrowsMessage<TransientError>(StartsWith("worker 1: the device failed")));
}

TEST_F(GroupsTest, ABrokenCollectiveDoesNotHideWhichRankDied) {
  const Groups groups = Start({.trainers = 3, .heartbeat_timeout = Seconds(2)});
  EXPECT_THAT([&] { groups.policy->Score({.prompts = {{FakeEngine::kDie}}, .samples = {{0, {1}}}}); },
              ThrowsMessage<TransientError>(StartsWith("worker 0 answered no heartbeat")));
}

TEST_F(GroupsTest, TheRankThatIsStuckIsNamedAndNotThoseThatWaitForIt) {
  const Groups groups = Start({.trainers = 3, .stall_timeout = Seconds(3)});
  EXPECT_THAT([&] { groups.policy->Score(SecondReplicaGets(FakeEngine::kHang)); },
              ThrowsMessage<TransientError>(StartsWith("worker 1 made no progress")));
}

TEST_F(GroupsTest, ASynchronousRunDealsByRoomAndStillRepeats) {
  std::vector<TokenId> steps(60, 3);
  for (size_t i = 0; i < 14; i += 2) steps[i] = 30;  // All of which the first replica is dealt.
  const auto run = [&](int32_t delayed) {
    const Groups groups = Start({.trainers = 4, .tensor = 2});
    site_->Signal(delayed, SIGSTOP);
    Submit(groups, steps);
    std::this_thread::sleep_for(Seconds(0.2));
    site_->Signal(delayed, SIGCONT);
    return Collect(groups, steps.size());
  };
  const std::map<uint64_t, Trace> traces = run(1);
  EXPECT_EQ(traces, run(3));
  EXPECT_LT(std::ranges::count_if(traces, [](const auto& entry) { return entry.second.worker == 0; }), 20);
}

TEST_F(GroupsTest, ATensorGroupTrainsBetweenTheSameDecodeSteps) {
  const Groups groups = Start({.trainers = 4, .tensor = 2, .async = true});
  Submit(groups, {1'000'000, 1'000'000});
  for (int i = 0; i < 10; ++i) {
    Submit(groups, std::vector(20, 2));
    EXPECT_THAT(groups.policy->Score({.prompts = {{1}}, .samples = {{0, {3}}}}), ElementsAre(-3));
  }
  EXPECT_EQ(Collect(groups, 200).begin()->first, 2);
}

TEST_F(GroupsTest, SeparateGeneratorsAnswerUnderTheLatestWeights) {
  const Groups groups = Start({.trainers = 2, .generators = 6, .generator_tensor = 2});
  EXPECT_THAT(WorkersWith(groups, 0), ElementsAre(2, 4, 6));
  groups.value->ApplyStep({.learning_rate = 1});
  groups.policy->ApplyStep({.learning_rate = 2});
  Train(groups, 3);
  EXPECT_THAT(WorkersWith(groups, 5), ElementsAre(2, 4, 6));
  Submit(groups, {1});
  EXPECT_EQ(Collect(groups, 1).begin()->second.version, 2);
}

TEST_F(GroupsTest, AGeneratorThatMustFinishFirstHoldsUpNobody) {
  const Groups groups = Start({.generators = 2, .async = true});
  groups.generation->Submit({{.id = 99, .prompt = {FakeEngine::kNeverFinish}}});
  Train(groups, 1);
  Train(groups, 1);
  EXPECT_THAT(WorkersWith(groups, 2), ElementsAre(2));
}

TEST_F(GroupsTest, WithUpdatesInFlightABusyGeneratorTakesTheWeights) {
  const Groups groups = Start({.generators = 2, .async = true, .in_flight = true});
  groups.generation->Submit({{.id = 99, .prompt = {FakeEngine::kNeverFinish}}});
  Train(groups, 1);
  EXPECT_THAT(WorkersWith(groups, 1), ElementsAre(1, 2));
}

TEST_F(GroupsTest, AGeneratorKilledDuringABroadcastIsGivenUpAndTheTrainersGoOn) {
  const Groups groups = Start({.generators = 4, .generator_tensor = 2});
  Train(groups, -2);
  EXPECT_THAT(WorkersWith(groups, -2), ElementsAre(3));
  Train(groups, 9);
  EXPECT_THAT(WorkersWith(groups, 7), ElementsAre(3));
  const proto::DriverState state = site_->AwaitState([](const auto& own) { return own.given_up_size() > 0; });
  EXPECT_EQ(state.given_up(0).rank(), 2);
  site_->Mark(2, Listed::LOST);
  site_->AwaitState([](const auto& own) { return own.given_up_size() == 0; });
}

TEST_F(GroupsTest, TheGroupsOfADeadOrFrozenGeneratorGoToTheOthers) {
  const Groups groups = Start({.generators = 3, .heartbeat_timeout = Seconds(2)});
  site_->Signal(1, SIGSTOP);
  site_->Signal(2, SIGSTOP);
  Submit(groups, std::vector(50, 2));
  site_->Signal(2, SIGKILL);
  for (const auto& [id, trace] : Collect(groups, 50)) EXPECT_EQ(trace.worker, 3);
  const proto::DriverState state = site_->AwaitState([](const auto& own) { return own.given_up_size() == 2; });
  EXPECT_THAT(state.given_up(0).how(), HasSubstr("answered no heartbeat"));
}

TEST_F(GroupsTest, AStuckGeneratorIsGivenUpAndTheJobWaitsForAnotherWithoutStalling) {
  const Groups groups = Start({.generators = 1, .stall_timeout = Seconds(2)});
  groups.generation->Submit({{.prompt = {FakeEngine::kHang}}});
  const std::jthread controller([&] {
    while (site_->roster().Starved() < Seconds(3)) std::this_thread::sleep_for(Seconds(0.01));
    site_->roster().End("enough");
  });
  EXPECT_THAT([&] { Next(groups); }, ThrowsMessage<TransientError>("enough"));
  EXPECT_THAT(site_->AwaitState([](const auto&) { return true; }).given_up(0).how(), HasSubstr("no progress"));
}

TEST_F(GroupsTest, ANewGeneratorJoinsAtOnceIfRequestsWaitForIt) {
  const Groups groups = Start({.generators = 1});
  site_->Mark(1, Listed::LOST);
  Train(groups, 4);
  Submit(groups, {1});
  site_->AddWorkers(1);
  EXPECT_EQ(Collect(groups, 1).at(0), (Trace{.worker = 2, .step = 1, .weights = 4, .version = 1}));
}

TEST_F(GroupsTest, GeneratorsJoinAtAnUpdateAndLeaveWhenTheyAreDone) {
  const Groups groups = Start({.generators = 1});
  site_->AddWorkers(1);
  int32_t weights = 0;
  while (WorkersWith(groups, weights++).size() == 1) Train(groups, 1);

  site_->Signal(1, SIGSTOP);
  Submit(groups, {1, 1});
  site_->Mark(1, Listed::LEAVING);
  Submit(groups, {1, 1});
  for (const auto& [id, trace] : Collect(groups, 3)) EXPECT_EQ(trace.worker, 2);
  EXPECT_EQ(site_->AwaitState([](const auto&) { return true; }).retired_size(), 0);
  site_->Signal(1, SIGCONT);
  EXPECT_EQ(Collect(groups, 1).begin()->second.worker, 1);
  EXPECT_THAT(site_->AwaitState([](const auto& own) { return own.retired_size() > 0; }).retired(), ElementsAre(1));
}

TEST_F(GroupsTest, AConversationStaysWithTheTensorGroupThatHasItsCache) {
  const Groups groups = Start({.trainers = 4, .tensor = 2});
  groups.generation->Submit({Conversing(0), Conversing(1)});
  for (int32_t history = 0; history < 50; history += 5) {
    for (const auto& [key, trace] : Turns(groups, 4)) {
      EXPECT_THAT(trace, ElementsAre(2 * key.first, _, 0, history));
      groups.generation->Continue({{key.first, key.second, {9}, history < 45 ? 1 : 0}});
    }
  }
  EXPECT_THAT(groups.policy->Score({.prompts = {{1}}, .samples = {{0, {3}}}}), ElementsAre(-3));
  groups.generation->Interrupt();
  EXPECT_TRUE(groups.generation->TakeFinished(std::chrono::hours(1)).empty());
}

TEST_F(GroupsTest, TheConversationsOfADeadGeneratorGoOnElsewhereFromTheirLastTurn) {
  const Groups groups = Start({.generators = 2});
  groups.generation->Submit({Conversing(0)});
  const int32_t host = Turns(groups, 2).begin()->second.at(0);
  site_->Signal(host, SIGSTOP);
  groups.generation->Continue({{0, 0, {9}, 1}});
  site_->Signal(host, SIGKILL);
  site_->Mark(host, Listed::LOST);
  EXPECT_THAT(Turns(groups, 1).at({0, 0}), ElementsAre(3 - host, _, 0, 5));
  groups.generation->Continue({{0, 1, {9, 9}, 1}});
  EXPECT_THAT(Turns(groups, 1).at({0, 1}), ElementsAre(3 - host, _, 0, 6));
}

TEST_F(GroupsTest, AConversationKeepsItsWeightsUnlessUpdatesAreInFlight) {
  for (const bool in_flight : {false, true}) {
    const Groups groups = Start({.generators = 1, .async = true, .in_flight = in_flight});
    groups.generation->Submit({Conversing(99)});
    Turns(groups, 2);
    Train(groups, 7);
    groups.generation->Continue({{99, 0, {9}, 1}, {99, 1}});
    EXPECT_THAT(Turns(groups, 1).at({99, 0}), ElementsAre(1, _, in_flight ? 7 : 0, 5));
    groups.generation->Continue({{99, 0}});
    EXPECT_THAT(WorkersWith(groups, 7), ElementsAre(1));
  }
}

TEST_F(GroupsTest, ARequestThatNoGeneratorWouldTakeFailsTheJob) {
  EXPECT_THAT([&] { Generate(Start({.generators = 2}), FakeEngine::kRefuse); },
              ThrowsMessage<InputError>("a prompt is refused"));
}

}  // namespace
}  // namespace reins
