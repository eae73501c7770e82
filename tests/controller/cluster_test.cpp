// A controller, an agent, and the processes that they start.

#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "controller/private_cluster.h"
#include "tests/controller/fake_cluster.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::HasSubstr;
using ::testing::Not;

class ClusterTest : public testing::ProcessTest {
 protected:
  static proto::Submission Submission(const JobConfig& config, const std::vector<std::string>& variables = {}) {
    proto::Submission submission;
    submission.set_resolved_config(config.resolved_json);
    submission.set_working_directory("/");
    submission.mutable_variables()->Add(variables.begin(), variables.end());
    return submission;
  }

  proto::Job Run(const std::vector<std::string>& variables, const std::vector<std::string>& overrides = {}) {
    const JobConfig config = Job(overrides);
    const PrivateCluster cluster(config, programs_, timeout_);
    const JobClient client = cluster.Client();
    log_.clear();
    return client.Wait(client.Submit(Submission(config, variables)).id(),
                       [&](const proto::LogLine& line) { log_.push_back(line.text()); });
  }

  // Cancels an endless job once it has taken a step.
  proto::Job Cancel(bool now) {
    const JobConfig config = Job({"bench.steps=100000"});
    const PrivateCluster cluster(config, programs_, timeout_);
    const JobClient client = cluster.Client();
    const uint64_t id = client.Submit(Submission(config)).id();
    return client.Wait(id, [&](const proto::LogLine& line) {
      if (line.text().starts_with("step 1/")) client.Cancel(id, now);
    });
  }

  std::string Status() const { return ReadJson(folder_.path() / "exp_001/status.json").at("status"); }

  Programs programs_ = testing::FakePrograms();
  Seconds timeout_ = testing::kPatient;
  std::vector<std::string> log_;
};

TEST_F(ClusterTest, RunsAJobAndTellsHowFarItCame) {
  const proto::Job job = Run({});
  EXPECT_EQ(job.state(), proto::Job::FINISHED);
  EXPECT_EQ(job.progress().step(), 3);
  EXPECT_EQ(job.progress().metrics().at("engine/peak_memory_bytes"), 0x1p40);
  EXPECT_EQ(job.progress().log_folder(), folder_.path() / "exp_001");
  EXPECT_EQ(job.progress().device(), "a fake device");
  EXPECT_GT(job.progress().first_token_at(), job.submitted_at());
  EXPECT_THAT(log_, Contains("worker: exit handlers ran"));
}

TEST_F(ClusterTest, AWorkerThatHangsAtExitIsKilledAndItsJobStillFinishes) {
  timeout_ = Seconds(3);
  EXPECT_EQ(Run({"FAKE_WORKER_DOES=hang at exit"}).state(), proto::Job::FINISHED);
}

TEST_F(ClusterTest, WorkersSpinBrieflyUnlessTheUserChoseOtherwise) {
  unsetenv("OMP_WAIT_POLICY");
  unsetenv("GOMP_SPINCOUNT");
  for (const auto& [variable, count] :
       {std::pair("GOMP_SPINCOUNT=7", "7"), {"A=B", "2000"}, {"OMP_WAIT_POLICY=ACTIVE", "unset"}}) {
    Run({variable});
    EXPECT_THAT(log_, Contains(std::string("worker: spin count ") + count));
  }
}

TEST_F(ClusterTest, ADeadWorkerIsNamedWithItsSignalAndLastWords) {
  EXPECT_THAT(Run({"FAKE_WORKER_DOES=crash"}).reason(),
              AllOf(HasSubstr("reins-worker (pid "), HasSubstr("killed by SIGKILL"), HasSubstr("\n  about to fail")));
  EXPECT_EQ(Status(), "failed");
}

TEST_F(ClusterTest, AFrozenWorkerIsNamedAndKilled) {
  timeout_ = Seconds(3);
  EXPECT_THAT(Run({"FAKE_WORKER_DOES=freeze"}).reason(),
              AllOf(HasSubstr("reins-worker (pid "), HasSubstr("no heartbeat for 3 s"), HasSubstr("about to fail")));
}

TEST_F(ClusterTest, AnEngineThatHangsIsNamedThoughItsWorkerAnswers) {
  EXPECT_THAT(Run({"FAKE_WORKER_DOES=hang"}, {"++cluster.stall_timeout_seconds=3"}).reason(),
              AllOf(HasSubstr("reins-worker (pid "), HasSubstr("made no progress for 3 s")));
}

TEST_F(ClusterTest, AStepThatOutlastsBothTimeoutsRaisesNoAlarm) {
  timeout_ = Seconds(3);
  EXPECT_EQ(Run({"FAKE_WORKER_DOES=crawl"}, {"++cluster.stall_timeout_seconds=3"}).state(), proto::Job::FINISHED);
}

TEST_F(ClusterTest, OnlyAFaultThatMayPassCountsAsOne) {
  EXPECT_EQ(Run({"FAKE_WORKER_DOES=lose its device"}).last_fault(), "the device failed");
  const proto::Job refused = Run({"FAKE_WORKER_DOES=refuse"});
  EXPECT_EQ(refused.reason(), "this would fail again");
  EXPECT_EQ(refused.last_fault(), "");
}

TEST_F(ClusterTest, ASecretReachesTheWorkerButNoLogOrReason) {
  const proto::Job job = Run({"FAKE_WORKER_DOES=leak", "HF_TOKEN=hf_abcdefgh"});
  EXPECT_TRUE(job.bad_input());
  EXPECT_EQ(job.reason(), "the token is <hidden>");
  EXPECT_THAT(log_, AllOf(Contains("worker: token <hidden>"), Each(Not(HasSubstr("abcdefgh")))));
  EXPECT_THAT(ReadFile(folder_.path() / "exp_001/status.json"), Not(HasSubstr("abcdefgh")));
}

TEST_F(ClusterTest, AWorkerThatCannotStartSaysWhy) {
  programs_.worker = folder_.path() / "absent";
  EXPECT_THAT(Run({}).reason(), AllOf(HasSubstr("absent"), HasSubstr("No such file")));

  programs_.worker = folder_.Write("broken", "#!/bin/sh\nseq 1000\necho libtorch.so is missing >&2\nexit 127\n");
  fs::permissions(programs_.worker, fs::perms::owner_all);
  EXPECT_THAT(Run({}).reason(), AllOf(HasSubstr("exited with status 127. Its last log lines:\n  992\n"),
                                      HasSubstr("libtorch.so is missing")));
}

TEST_F(ClusterTest, ACancelledJobStopsAfterItsStep) {
  const proto::Job job = Cancel(/*now=*/false);
  EXPECT_EQ(job.state(), proto::Job::CANCELLED);
  EXPECT_EQ(job.reason(), "");
  EXPECT_EQ(Status(), "stopped");
}

TEST_F(ClusterTest, AJobThatIsEndedAtOnceRecordsThat) {
  EXPECT_THAT(Cancel(/*now=*/true).reason(), HasSubstr("ended at once"));
  EXPECT_EQ(Status(), "failed");
}

TEST_F(ClusterTest, EndsItsJobsWhenItIsDestroyed) {
  const JobConfig config = Job({"bench.steps=100000"});
  const PrivateCluster cluster(config, programs_, timeout_);
  const uint64_t id = cluster.Client().Submit(Submission(config)).id();
  while (cluster.Client().Get(id).progress().step() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(5));
  EXPECT_EQ(cluster.Client().Get(id).state(), proto::Job::RUNNING);
}

}  // namespace
}  // namespace reins
