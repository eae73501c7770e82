#include <absl/strings/str_cat.h>
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cmath>
#include <fstream>
#include <latch>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "controller/monitor/exposition.h"
#include "controller/monitor/live_curves.h"
#include "controller/monitor/monitor_server.h"
#include "controller/monitor/samples.h"
#include "tests/support/files.h"

namespace reins::monitor {
namespace {

namespace fs = std::filesystem;
using ::testing::HasSubstr;
using ::testing::Not;
using ::testing::StartsWith;

constexpr int64_t kPlenty = 1 << 30;

TEST(Curve, KeepsEveryStepOfAShortRun) {
  Curve curve;
  curve.Add(0, 0.5);
  curve.Add(10, 0.25);
  curve.Add(11, NAN);
  EXPECT_EQ(curve.ToJson().dump(), R"({"span":1,"latest":null,"not_finite":1,"step":[0,10],"mean":[0.5,0.25]})");
}

TEST(Curve, KeepsTheSumAndASpikeOfALongRunInFewPoints) {
  Curve curve;
  for (int step = 1; step <= 100'000; ++step) curve.Add(step, step == 54'321 ? 1001 : 1);
  const Json json = curve.ToJson();
  ASSERT_EQ(json["step"].size(), 100'000 / 256 + 1);
  EXPECT_EQ(json["step"].back(), 100'000);
  EXPECT_EQ(json["max"][54'321 / 256], 1001);
  EXPECT_EQ(json["min"][54'321 / 256], 1);
  double sum = 0;
  for (size_t i = 0; i < json["step"].size(); ++i) sum += json["mean"][i].get<double>() * json["count"][i].get<int>();
  EXPECT_EQ(sum, 101'000);
}

class LiveCurvesTest : public ::testing::Test {
 protected:
  void Log(size_t attempt, const std::string& text) {
    while (attempts_.size() <= attempt) attempts_.push_back(folder_.path() / absl::StrCat("exp_", attempts_.size()));
    fs::create_directories(attempts_[attempt]);
    std::ofstream(attempts_[attempt] / "metrics.jsonl", std::ios::app) << text;
  }
  void LogSteps(size_t attempt, int first, int last) {
    std::string text;
    for (int step = first; step <= last; ++step) absl::StrAppend(&text, "{\"step\":", step, ",\"x\":", attempt, "}\n");
    Log(attempt, text);
  }
  std::vector<double> Read(const char* metric = "x") {
    EXPECT_TRUE(live_.Update(attempts_, kPlenty));
    return live_.curves().at(metric).ToJson()["mean"];
  }

  testing::TempFolder folder_;
  std::vector<fs::path> attempts_;
  LiveCurves live_;
};

using Values = std::vector<double>;

TEST_F(LiveCurvesTest, ARestartReplacesTheStepsThatItUndid) {
  LogSteps(0, 1, 5);
  EXPECT_EQ(Read(), Values({0, 0, 0, 0, 0}));
  Log(1, "");  // It dies before its first step.
  EXPECT_EQ(Read(), Values({0, 0, 0, 0, 0}));
  LogSteps(2, 3, 3);
  EXPECT_EQ(Read(), Values({0, 0, 2}));
  LogSteps(2, 4, 4);
  LogSteps(0, 6, 6);  // A replaced driver wakes up.
  LogSteps(3, 5, 6);
  EXPECT_EQ(Read(), Values({0, 0, 2, 2, 3, 3}));
  LogSteps(4, 1, 1);  // With no checkpoint, it starts over.
  EXPECT_EQ(Read(), Values({4}));
}

TEST_F(LiveCurvesTest, WaitsForTheRestOfALineAndSeesOneGrow) {
  Log(0, "{\"step\":1,\"x\":1}\n{\"step\":2,\"x\":2");
  EXPECT_EQ(Read(), Values({1}));
  Log(0, "5}\n");
  EXPECT_EQ(Read(), Values({1, 25}));
  folder_.Write("exp_0/metrics.jsonl", "{\"step\":1,\"x\":1}\n{\"step\":2,\"v\":7,\"x\":25}\n");
  EXPECT_EQ(Read("v"), Values({7}));
  EXPECT_EQ(Read(), Values({1, 25}));
}

TEST_F(LiveCurvesTest, ReadsALongRunInPartsAndEachLineOnce) {
  LogSteps(0, 1, 3000);
  LogSteps(1, 2001, 5000);
  int calls = 1;
  while (!live_.Update(attempts_, 10'000)) ++calls;
  EXPECT_THAT(calls, ::testing::AllOf(::testing::Ge(9), ::testing::Le(11)));  // Of 98 KB.
  LiveCurves at_once;
  at_once.Update(attempts_, kPlenty);
  EXPECT_EQ(live_.curves().at("x").ToJson(), at_once.curves().at("x").ToJson());

  LogSteps(1, 5001, 5002);
  EXPECT_TRUE(live_.Update(attempts_, 100));
  EXPECT_EQ(live_.curves().at("x").ToJson()["step"].back(), 5002);
}

TEST_F(LiveCurvesTest, PassesOverWhatIsNotMetrics) {
  Log(0, "{\"step\":1,\"x\":1,\"note\":\"hi\",\"list\":[{\"step\":9}]}\nnonsense\n[1]\n{\"step\":2,\"x\":2}\n");
  attempts_.push_back(folder_.path() / "gone");
  attempts_.push_back(folder_.path());
  ASSERT_EQ(mkfifo((folder_.path() / "metrics.jsonl").c_str(), 0600), 0);
  EXPECT_EQ(Read(), Values({1, 2}));
  EXPECT_EQ(live_.curves().size(), 1);
}

std::string SampleLine(int group, const std::string& response) {
  const Json line{{"group", group},
                  {"rewards", 1},
                  {"response", response},
                  {"content", {"question", response}},
                  {"data_row", {{"private", 1}, {"token_ids", {1}}}},
                  {"token_ids", {1, 2, 3}}};
  return line.dump() + "\n";
}

TEST(Samples, ComeInPagesFromTheLastAttemptThatHasTheStep) {
  const testing::TempFolder folder;
  std::string lines;
  for (int i = 0; i < 100; ++i) lines += SampleLine(i, R"(,"token_ids":[)");
  folder.Write("a/train_data_step4.jsonl", SampleLine(0, "undone"));
  folder.Write("b/train_data_step4.jsonl", lines);
  const std::vector<fs::path> folders{folder.path() / "a", folder.path() / "b", folder.path() / "c"};

  EXPECT_TRUE(ReadSamples(folders, {.step = 5})["step"].is_null());
  EXPECT_TRUE(ReadSamples(folders, {.validation = true, .step = 4})["step"].is_null());
  const Json first = ReadSamples(folders, {.step = 5, .or_earlier = true});
  EXPECT_EQ(first["step"], 4);
  EXPECT_EQ(first["samples"].size(), 64);
  EXPECT_EQ(first["samples"][0]["response"], R"(,"token_ids":[)");
  EXPECT_EQ(first["samples"][0]["prompt"], "question");
  EXPECT_THAT(first.dump(), Not(HasSubstr("private")));
  const Json second = ReadSamples(folders, {.step = 4, .offset = first["next"]});
  EXPECT_EQ(second["samples"].front()["group"], 64);
  EXPECT_EQ(second["samples"].back()["group"], 99);
  EXPECT_TRUE(second["next"].is_null());
  EXPECT_THROW(ReadSamples(folders, {.step = 4, .offset = 3}), InputError);
}

TEST(Samples, AConversationIsShownWithItsObservations) {
  const testing::TempFolder folder;
  folder.Write("val_data_step0.jsonl",
               R"({"rewards": 1, "response": "ac", "turns": 2, "prompt_messages": 1, "messages": [)"
               R"({"role": "user", "content": [{"type": "image"}]}, {"role": "assistant", "content": "a"},)"
               R"({"role": "tool", "content": "b"}, {"role": "assistant", "content": "c"}]})"
               "\n");
  EXPECT_EQ(ReadSamples({folder.path()}, {.validation = true})["samples"][0]["response"],
            "a\n\n[tool]\nb\n\n[assistant]\nc");
}

TEST(Samples, ALongResponseKeepsItsEndsAndItsCharactersWhole) {
  const testing::TempFolder folder;
  std::string response = "start";
  for (int i = 0; i < 100'000; ++i) response += "語";
  folder.Write("val_data_step0.jsonl", SampleLine(0, response + "answer"));
  const Json shown = ReadSamples({folder.path()}, {.validation = true})["samples"][0]["response"];
  EXPECT_THAT(shown.dump(), ::testing::AllOf(StartsWith("\"start語"), HasSubstr("語\\n[234474 bytes left out]\\n語"),
                                             ::testing::EndsWith("語answer\"")));
}

constexpr const char* kUserText = "user-text";

proto::Job RunningJob() {
  proto::Job job;
  job.set_id(7);
  job.set_state(proto::Job::RUNNING);
  for (std::string* text : {job.mutable_name(), job.mutable_user(), job.mutable_model(), job.mutable_checkpoint_dir(),
                            job.mutable_reason(), job.mutable_progress()->mutable_device()}) {
    *text = kUserText;
  }
  job.set_started_at(900);
  job.set_checkpointed_at(100);  // Before it was resumed.
  auto& metrics = *job.mutable_progress()->mutable_metrics();
  metrics["train/reward"] = 0.5;
  metrics["timing/train/generation"] = 3;
  for (const char* prefix : {"timing/train/", "train/reward/", "validation-"}) metrics[absl::StrCat(prefix, kUserText)];
  return job;
}

TEST(Exposition, HasTheQueueNodesAndRunningJobsButNoUserText) {
  proto::NodeList nodes;
  for (const proto::Node::State state : {proto::Node::READY, proto::Node::LOST}) {
    proto::Node& node = *nodes.add_nodes();
    node.set_name(absl::StrCat("n", state));
    node.set_state(state);
    node.set_kind(proto::CUDA);
    node.add_devices()->set_job(state == proto::Node::READY ? 7 : 0);
    proto::Device& device = *node.add_devices();
    device.set_memory_bytes(80);
    device.set_used_memory_bytes(20);
    device.set_utilization(0.75);
  }
  const std::string text = Exposition({.jobs_in_state = {{proto::Job::QUEUED, 2}},
                                       .longest_queued_since = 400,
                                       .restarts = 3,
                                       .running = {RunningJob()}},
                                      nodes, /*now=*/1000);

  for (const char* line :
       {R"(jobs{state="queued"} 2)", R"(jobs{state="failed"} 0)", "queue_longest_wait_seconds 600", "restarts_total 3",
        R"(nodes{state="lost"} 1)", R"(node_up{node="n3"} 0)", R"(devices{kind="cuda",state="busy"} 1)",
        R"(devices{kind="cuda",state="free"} 1)", R"(devices{kind="cuda",state="unavailable"} 2)",
        R"(gpu_memory_bytes{node="n0",gpu="1"} 80)", R"(gpu_memory_used_bytes{node="n0",gpu="1"} 20)",
        R"(gpu_utilization_ratio{node="n0",gpu="1"} 0.75)", R"(job_reward{job_id="7"} 0.5)",
        R"(job_phase_seconds{job_id="7",phase="generation"} 3)", R"(job_checkpoint_age_seconds{job_id="7"} 100)"}) {
    EXPECT_THAT(text, HasSubstr(absl::StrCat("\nreins_", line, "\n")));
  }
  for (const char* absent : {kUserText, "reins_job_loss", R"(node="n3",gpu)"})
    EXPECT_THAT(text, Not(HasSubstr(absent)));
}

class FakeCluster : public ClusterView {
 public:
  ClusterSummary Summary() override { return {.running = {job}}; }
  proto::Job Get(uint64_t id) override {
    before_get();
    if (id != job.id()) throw InputError("there is no such job");
    return job;
  }
  proto::JobList List(const proto::ListRequest&) override {
    proto::JobList list;
    *list.add_jobs() = job;
    return list;
  }
  proto::FollowReply Follow(const proto::FollowRequest& request) override {
    proto::FollowReply reply;
    reply.set_last_number(5000);
    for (int64_t n = request.after() + 1; n <= 5000 && reply.lines_size() < 1000; ++n) reply.add_lines()->set_number(n);
    *reply.mutable_job() = Get(request.id());
    return reply;
  }
  proto::NodeList Nodes() override { return {}; }

  proto::Job job = RunningJob();
  std::function<void()> before_get = [] {};
};

class ServerTest : public ::testing::Test {
 protected:
  // The whole reply. A client library would tidy up the odd requests.
  std::string Ask(const std::string& request, const std::string& headers = "Authorization: Bearer second\r\n") const {
    const int connection = socket(AF_INET, SOCK_STREAM, 0);
    const sockaddr_in address{
        .sin_family = AF_INET, .sin_port = htons(server_.port()), .sin_addr = {htonl(INADDR_LOOPBACK)}};
    EXPECT_EQ(connect(connection, reinterpret_cast<const sockaddr*>(&address), sizeof address), 0);
    const std::string text = absl::StrCat(request, " HTTP/1.1\r\nHost: localhost\r\n", headers, "\r\n");
    send(connection, text.data(), text.size(), MSG_NOSIGNAL);
    std::string reply;
    std::array<char, 4096> part{};
    for (ssize_t size = 0; (size = read(connection, part.data(), part.size())) > 0;) reply.append(part.data(), size);
    close(connection);
    return reply;
  }
  Json Call(const std::string& call) const {
    const std::string reply = Ask("GET /api/" + call);
    return Json::parse(reply.substr(reply.find("\r\n\r\n")));
  }

  FakeCluster cluster_;
  MonitorServer server_{cluster_, "127.0.0.1", 0, {"first", "second", ""}};
};

auto HasStatus(int status) { return StartsWith(absl::StrCat("HTTP/1.1 ", status)); }

TEST_F(ServerTest, EveryCallNeedsAToken) {
  for (const std::string call : {"cluster", "job?id=7", "curves?id=7", "samples?id=7&kind=train"}) {
    EXPECT_THAT(Ask("GET /api/" + call), HasStatus(200));
    EXPECT_THAT(Ask("GET /api/" + call, "authorization: bearer first\r\n"), HasStatus(200));
    for (const char* header : {"", "Authorization: Bearer \r\n", "Authorization: Bearer firs\r\n",
                               "Authorization: Bearer first1\r\n", "Authorization: first\r\n"}) {
      EXPECT_THAT(Ask("GET /api/" + call, header), HasStatus(401)) << header;
    }
  }
  for (const std::string path : {"/", "/page.js", "/metrics", "/healthz"}) {
    EXPECT_THAT(Ask("GET " + path, ""),
                ::testing::AllOf(HasStatus(200), HasSubstr("Policy: default-src 'none'"), Not(HasSubstr(kUserText))));
  }
}

TEST_F(ServerTest, RefusesWhatItDoesNotServe) {
  for (const std::string method : {"POST", "PUT", "DELETE"}) EXPECT_THAT(Ask(method + " /api/cluster"), HasStatus(405));
  for (const std::string path : {"/README.md", "/tests/../README.md", "/api/", "/api/cancel"}) {
    EXPECT_THAT(Ask("GET " + path), HasStatus(404)) << path;
  }
  for (const std::string call : {"job", "job?id=8", "job?id=-1", "curves?id=99999999999999999999",
                                 "samples?id=7&kind=x", "samples?id=7&kind=val&step=..%2F1", "cluster?before=%"}) {
    EXPECT_THAT(Ask("GET /api/" + call), HasStatus(400)) << call;
  }
  EXPECT_THAT(Ask("GET /healthz", "Padding: " + std::string(20'000, 'x') + "\r\n"), Not(HasStatus(200)));
  EXPECT_THAT(Ask("HEAD /healthz"), ::testing::EndsWith("\r\n\r\n"));
}

TEST_F(ServerTest, GivesTheTailOfALogAndTextThatIsNotUtf8) {
  cluster_.job.set_name("caf\xe9");
  const Json first = Call("job?id=7");
  EXPECT_EQ(first["job"]["name"], "caf\uFFFD");
  EXPECT_EQ(first["log"].front()["number"], 4801);
  EXPECT_EQ(first["log"].back()["number"], 5000);
  EXPECT_EQ(Call("job?id=7&after=4998")["log"].size(), 2);
}

TEST_F(ServerTest, GivesTheCurvesThatAreAskedFor) {
  const testing::TempFolder folder;
  folder.Write("logs/exp_001/metrics.jsonl", "{\"step\":1,\"a/x\":1,\"b/x\":2,\"c/x\":3}\n");
  cluster_.job.set_working_directory(folder.path());
  cluster_.job.add_log_folders("logs/exp_001");
  EXPECT_EQ(Call("curves?id=7")["curves"].size(), 3);
  const Json some = Call("curves?id=7&prefixes=a%2F%2Cc")["curves"];
  EXPECT_EQ(some.size(), 2);
  EXPECT_EQ(some["c/x"]["latest"], 3);
}

TEST_F(ServerTest, AnswersPrometheusWhileThePagesCallsHang) {
  constexpr int kMostCalls = 16;
  std::latch hanging(kMostCalls);
  std::latch released(1);
  cluster_.before_get = [&] {
    hanging.count_down();
    released.wait();
  };
  std::array<std::jthread, kMostCalls> callers;
  for (std::jthread& caller : callers)
    caller = std::jthread([&] { EXPECT_THAT(Ask("GET /api/curves?id=7"), HasStatus(200)); });
  hanging.wait();
  EXPECT_THAT(Ask("GET /api/cluster"), HasStatus(503));
  EXPECT_THAT(Ask("GET /metrics"), HasStatus(200));
  released.count_down();
}

TEST_F(ServerTest, SaysWhyItCannotListen) {
  EXPECT_THAT([&] { MonitorServer(cluster_, "127.0.0.1", server_.port(), {}); },
              ::testing::ThrowsMessage<Error>(HasSubstr("in use")));
}

}  // namespace
}  // namespace reins::monitor
