// The controller's decisions about jobs of one worker, and about nodes.

#include <SQLiteCpp/Database.h>
#include <gmock/gmock.h>

#include "base/error.h"
#include "base/files.h"
#include "controller/driver/watchdog.h"
#include "proto/lifeline.h"
#include "tests/controller/fake_agent.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using proto::Job;
using Result = proto::DriverState::Result;
using ::testing::AllOf;
using testing::FakeAgent;
using ::testing::HasSubstr;
using testing::ServiceTest;
using ::testing::ThrowsMessage;

TEST_F(ServiceTest, ARepeatedSubmissionMakesOneJobEvenAcrossARestart) {
  EXPECT_EQ(Submit("one"), 1);
  Restart();
  EXPECT_EQ(Submit("one"), 1);
  EXPECT_EQ(Submit("two"), 2);
  EXPECT_THROW(controller_->Submit(Submission("one", "save_period: 7")), InputError);
  EXPECT_THAT([&] { controller_->Submit(Submission("three", "save_perod: 7")); },
              ThrowsMessage<InputError>(HasSubstr("save_period")));
  EXPECT_THROW(controller_->Get(3), InputError);
}

TEST_F(ServiceTest, ARestartedControllerLetsARunningJobRunOn) {
  const uint64_t running = Submit("one");
  const uint64_t queued = Submit("two");
  Pass(2, {&a_});
  Restart();
  Pass(60, {&a_});
  EXPECT_EQ(controller_->Get(running).attempts(), 1);
  EXPECT_EQ(StateOf(queued), Job::QUEUED);
  a_.End(*controller_, Result::FINISHED);
  EXPECT_EQ(StateOf(running), Job::FINISHED);
  EXPECT_EQ(StateOf(queued), Job::RUNNING);
}

TEST_F(ServiceTest, ALostNodesJobMovesAndItsDevicesAreNotFreeUntilItsProcessesAreGone) {
  const uint64_t job = Submit("one");
  Pass(2, {&a_});
  Pass(20, {&b_});
  EXPECT_EQ(controller_->Get(job).shares(0).node(), "a");
  Pass(1, {&b_});
  EXPECT_EQ(controller_->Get(job).shares(0).node(), "b");
  EXPECT_THAT(controller_->Get(job).last_fault(), HasSubstr("on a was lost with its node"));
  EXPECT_NE(a_.launch.keys().token(), b_.launch.keys().token());

  const uint64_t next = Submit("two");
  EXPECT_TRUE(a_.Sync(*controller_).attempts().empty());
  EXPECT_EQ(StateOf(next), Job::QUEUED);
  a_.End(*controller_, Result::FINISHED);  // Which the replaced attempt has no say in.
  EXPECT_EQ(StateOf(job), Job::RUNNING);
  EXPECT_EQ(StateOf(next), Job::RUNNING);
}

TEST_F(ServiceTest, RestartsAreBoundedUnlessACheckpointComesBetween) {
  const uint64_t job = Submit("one");
  for (const int64_t checkpoint : {0, 0, 10, 10, 10, 10}) {
    Pass(5, {&a_});
    ASSERT_EQ(StateOf(job), Job::RUNNING);
    a_.End(*controller_, Result::TRANSIENT, checkpoint);
  }
  EXPECT_EQ(StateOf(job), Job::FAILED);
  EXPECT_THAT(controller_->Get(job).reason(), AllOf(HasSubstr("the cause"), HasSubstr("cluster.max_restarts")));
  EXPECT_EQ(controller_->Get(job).log_folders_size(), 6);
  EXPECT_EQ(controller_->Resume(job).state(), Job::RUNNING);
}

TEST_F(ServiceTest, AFaultThatWouldRepeatFailsAtOnce) {
  for (const Result::Kind kind : {Result::BAD_INPUT, Result::FAILED}) {
    const uint64_t id = Submit(Result::Kind_Name(kind));
    Pass(1, {&a_});
    a_.End(*controller_, kind);
    const Job job = controller_->Get(id);
    EXPECT_EQ(std::tuple(job.state(), job.attempts(), job.reason(), job.bad_input()),
              std::tuple(Job::FAILED, 1, "the cause", kind == Result::BAD_INPUT));
  }
}

TEST_F(ServiceTest, TheDeadlineCountsFromTheFirstStartAndOnlyAResumeMovesIt) {
  const uint64_t job = controller_->Submit(Submission("one", "checkpoint_must_save_by: '00:00:10:00'")).id();
  Pass(100, {});
  a_.Sync(*controller_);
  EXPECT_EQ(a_.launch.save_in_seconds(), 600);
  Pass(50, {&a_});
  a_.End(*controller_, Result::TRANSIENT);
  EXPECT_EQ(a_.launch.save_in_seconds(), 550);
  a_.End(*controller_, Result::DEADLINE);
  EXPECT_EQ(StateOf(job), Job::DEADLINE);
  controller_->Resume(job);
  a_.Sync(*controller_);
  EXPECT_EQ(a_.launch.save_in_seconds(), 600);
}

TEST_F(ServiceTest, ADrainedNodesJobSavesAndMovesAndTheNodeStaysDrained) {
  const uint64_t job = Submit("one");
  Pass(2, {&a_});
  EXPECT_EQ(controller_->Drain("a", false).state(), proto::Node::DRAINING);
  EXPECT_TRUE(a_.Sync(*controller_).attempts(0).driver().stop());
  a_.End(*controller_, Result::STOPPED);
  Restart();
  Pass(2, {&a_});
  EXPECT_EQ(StateOf(job), Job::QUEUED);
  Pass(1, {&a_, &b_});
  EXPECT_EQ(controller_->Get(job).shares(0).node(), "b");
  EXPECT_EQ(controller_->Get(job).restarts(), 0);
}

TEST_F(ServiceTest, AResumeThatOvertakesACancelQueuesTheJobAgain) {
  const uint64_t job = Submit("one");
  Pass(2, {&a_});
  controller_->Cancel(job, false);
  controller_->Resume(job);
  a_.End(*controller_, Result::STOPPED);
  EXPECT_EQ(controller_->Get(job).attempts(), 2);
}

TEST_F(ServiceTest, TwoJobsNeverShareACheckpointFolderAtOnce) {
  proto::Submission second = Submission("one");
  second.set_key("another");
  Submit("one");
  const uint64_t job = controller_->Submit(second).id();
  Pass(2, {&a_, &b_});
  EXPECT_THAT(controller_->Get(job).reason(), HasSubstr("job 1 has the same checkpointing.checkpoint_dir"));
  a_.End(*controller_, Result::FINISHED);
  EXPECT_EQ(StateOf(job), Job::RUNNING);
}

TEST_F(ServiceTest, AJobThatNamesNoDeviceWaitsForAGpuIfThereIsOne) {
  FakeAgent cpus("cpus", "third", proto::CPU);
  Pass(1, {&a_, &cpus});
  Submit("one");
  EXPECT_EQ(StateOf(Submit("two")), Job::QUEUED);
}

TEST_F(ServiceTest, ANameGoesToARestartedAgentButNotToATwin) {
  Pass(1, {&a_});
  FakeAgent twin("a", "twin");
  EXPECT_EQ(twin.Sync(*controller_).name(), "");
  Pass(1, {&a_});
  twin.report.set_age_seconds(1);
  EXPECT_EQ(twin.Sync(*controller_).name(), "a-2");
  Pass(4, {&twin});
  EXPECT_EQ(FakeAgent("a", "restarted").Sync(*controller_).name(), "a");
}

TEST_F(ServiceTest, ALateReportDoesNotBringBackANodeThatHasLeft) {
  Pass(1, {&a_});
  const proto::NodeReport late = a_.report;
  a_.report.set_leaving(true);
  EXPECT_TRUE(a_.Sync(*controller_).dismissed());
  controller_->Sync(late);
  EXPECT_TRUE(controller_->Nodes().nodes().empty());
  EXPECT_TRUE(a_.Sync(*controller_).dismissed());
}

TEST_F(ServiceTest, RefusesAGpuOfferedTwiceAnOddNameAndAnotherProtocol) {
  for (FakeAgent* agent : {&a_, &b_}) agent->report.mutable_node()->mutable_devices(0)->set_uuid("GPU-1");
  b_.report.set_age_seconds(1);
  a_.Sync(*controller_);
  EXPECT_THAT([&] { b_.Sync(*controller_); }, ThrowsMessage<InputError>(HasSubstr("node a already offers")));
  EXPECT_THROW(FakeAgent("<script>", "third").Sync(*controller_), InputError);
  a_.report.set_protocol(kProtocol + 1);
  EXPECT_THAT([&] { a_.Sync(*controller_); }, ThrowsMessage<InputError>(HasSubstr("same version")));
}

TEST_F(ServiceTest, ALineThatIsReportedTwiceIsLoggedOnce) {
  proto::FollowRequest request;
  request.set_id(Submit("one"));
  Pass(2, {&a_});
  request.set_after(controller_->Follow(request).last_number());
  for (const char* text : {"first", "second"}) {
    a_.Attempt().add_lines()->set_text(text);
    Pass(2, {&a_});
  }
  const proto::FollowReply reply = controller_->Follow(request);
  ASSERT_EQ(reply.lines_size(), 2);
  EXPECT_EQ(reply.lines(1).text(), "worker: second");
}

TEST_F(ServiceTest, AListingHasTheNewestAndEveryRunningJob) {
  for (int i = 0; i < 5; ++i) Submit(std::to_string(i));
  Pass(1, {&a_});
  proto::ListRequest request;
  request.set_limit(2);
  std::vector<uint64_t> ids;
  do {
    const proto::JobList list = controller_->List(request);
    for (const Job& job : list.jobs()) ids.push_back(job.id());
    request.set_before(list.before());
  } while (request.before() != 0);
  EXPECT_THAT(ids, ::testing::ElementsAre(5, 4, 1, 3, 2, 1));
}

TEST_F(ServiceTest, RefusesAStoreThatIsInUseOrTooNew) {
  const auto open = [&] { Controller(Settings(), clock_, clock_); };
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("in use by another controller")));
  EXPECT_EQ(fs::status(Store()).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  controller_.reset();
  SQLite::Database(Store(), SQLite::OPEN_READWRITE).exec("PRAGMA user_version = 1000");
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("has format 1000")));
}

// The file pins format 1 as released. Never make it again.
TEST_F(ServiceTest, OpensAStoreOfFormat1) {
  controller_.reset();
  fs::remove(Store());
  SQLite::Database(Store(), SQLite::OPEN_READWRITE | SQLite::OPEN_CREATE)
      .exec(ReadFile("tests/controller/job_store_v1.sql"));
  Restart();

  const Job finished = controller_->Get(1);
  EXPECT_EQ(std::tuple(finished.state(), finished.restarts(), finished.progress().checkpoint_step()),
            std::tuple(Job::FINISHED, 1, 20));
  EXPECT_EQ(finished.log_folders(1), "/logs/exp_2");
  proto::FollowRequest request;
  request.set_id(1);
  EXPECT_EQ(controller_->Follow(request).lines(1).text(), "error: the cause");
  EXPECT_EQ(Submit("two"), 2);
  EXPECT_EQ(controller_->Nodes().nodes(0).state(), proto::Node::DRAINED);
  Pass(1, {&b_});
  EXPECT_EQ(b_.launch.submission().variables(0), "HF_TOKEN=secret");
  EXPECT_EQ(Submit("three"), 3);
}

TEST(Watchdog, BlamesTheBusyWorkerOrElseTheDriverButOnlyWhenNothingMoves) {
  Watchdog watchdog(Seconds(10), Seconds(0));
  std::vector<WorkerLink::Signs> workers{{.heard = true}, {}};
  EXPECT_FALSE(watchdog.Look(Seconds(0), 0, workers));
  EXPECT_FALSE(watchdog.Look(Seconds(299), 0, workers));
  EXPECT_EQ(watchdog.Look(Seconds(300), 0, workers).value().rank(), 1);

  workers[1] = {.heard = true, .busy = true};
  for (int time = 301; time < 400; time += 9) {
    ++workers[1].pulses;
    EXPECT_FALSE(watchdog.Look(Seconds(time), 0, workers));
  }
  EXPECT_EQ(watchdog.Look(Seconds(410), 0, workers).value().rank(), 1);
  workers[1].busy = false;
  EXPECT_EQ(watchdog.Look(Seconds(410), 0, workers).value().rank(), kDriverRank);
  EXPECT_FALSE(watchdog.Look(Seconds(410), 1, workers));
}

}  // namespace
}  // namespace reins
