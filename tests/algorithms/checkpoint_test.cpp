#include "spec/checkpoint.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <rapidcheck/gtest.h>
#include <sys/resource.h>

#include <csignal>
#include <future>
#include <thread>

#include "algorithms/checkpoints/checkpoint_dir.h"
#include "algorithms/checkpoints/checkpoint_policy.h"
#include "algorithms/checkpoints/disk_room.h"
#include "algorithms/data_cursor.h"
#include "base/checksum.h"
#include "tests/algorithms/loop_fixture.h"
#include "tests/support/refusal.h"

namespace reins::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

Overrides operator+(Overrides first, const Overrides& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Overrides Steps(int steps, int save_period = 1000) {
  return {"grpo.max_num_epochs=99", absl::StrCat("grpo.max_num_steps=", steps),
          absl::StrCat("checkpointing.save_period=", save_period)};
}

Overrides Deadline(int seconds) {
  return {absl::StrCat("checkpointing.checkpoint_must_save_by='0:0:0:", seconds, "'")};
}

class Checkpoint : public LoopTest {
 protected:
  fs::path Step(int step) const { return Checkpoints() / absl::StrCat("step_", step); }
  Json Info(int step) const { return ReadJson(Step(step) / "training_info.json"); }

  // All that looks like a checkpoint, or a part of one.
  std::set<std::string> Folders() const {
    std::set<std::string> names;
    for (const auto& entry : fs::directory_iterator(Checkpoints())) {
      if (entry.is_directory()) names.insert(entry.path().filename());
    }
    return names;
  }

  void StopAt(int step) {
    fake_.after_update = [this, step] { stop_ = fake_.weight == static_cast<float>(step); };
  }

  void StopNoMore() {
    stop_ = false;
    fake_.after_update = [] {};
  }

  void Replace(const fs::path& file, const std::string& from, const std::string& to) const {
    folder_.Write(file, absl::StrReplaceAll(ReadFile(file), {{from, to}}));
  }

  static void FlipLastByte(const fs::path& file) {
    std::string bytes = ReadFile(file);
    bytes.back() ^= 1;
    WriteFileDurably(file, bytes);
  }

  // What the groups were asked to do since the last call: every prompt, random key and learning rate.
  std::string TakeRequests() {
    std::string text;
    for (const auto& requests : std::exchange(fake_.submitted, {})) {
      for (const GroupRequest& request : requests) {
        absl::StrAppend(&text, std::string(request.prompt.begin() + 1, request.prompt.end()), request.key, "\n");
      }
    }
    for (const auto& update : std::exchange(fake_.updates, {}))
      absl::StrAppend(&text, update.rates.learning_rate, "\n");
    return text;
  }

  // Only rows 1 and 2 get a right answer, so a pass over the five unshuffled rows fills one step and leaves two over.
  Overrides DynamicSampling() {
    fake_.reply = [](const GroupRequest& request, int index) {
      const auto digit = std::ranges::find_first_of(request.prompt, std::string("12"));
      return index == 0 && digit != request.prompt.end() ? std::string(1, static_cast<char>(*digit)) : "999";
    };
    return Validating({"grpo.use_dynamic_sampling=true", "data.shuffle=false", "grpo.val_at_end=true"});
  }
};

TEST(Checksum, IsXxh3) {
  EXPECT_EQ(ChecksumOf(""), "2d06800538d394c2");
  EXPECT_EQ(ChecksumOf("abc"), "78af5f94892f3950");
}

RC_GTEST_PROP(DataCursor, GoesOnFromAnyPositionAsIfUnbroken, (uint64_t seed)) {
  const DataCursor::Settings settings{.rows = *rc::gen::inRange(1, 30),
                                      .rows_per_batch = *rc::gen::inRange(1, 8),
                                      .epochs = *rc::gen::inRange(1, 4),
                                      .shuffle = true,
                                      .seed = seed};
  DataCursor unbroken(settings, {});
  for (int64_t left = settings.rows / settings.rows_per_batch * settings.epochs; left >= 0; --left) {
    DataCursor resumed(settings, unbroken.position());
    RC_ASSERT(resumed.BatchesLeft() == left);
    const bool same = resumed.Next() == unbroken.Next();
    RC_ASSERT(same);
  }
}

TEST(StepsToKeep, RanksPeriodicStepsAndKeepsTheNewest) {
  const std::map<int64_t, std::optional<double>> values{{2, 0.5}, {4, -1}, {5, 9}, {6, 0.5}, {8, {}}, {9, 9}};
  CheckpointingConfig config{.save_period = 2, .keep_top_k = 1, .metric = CheckpointMetric{}};
  EXPECT_THAT(StepsToKeep(config, values), ElementsAre(6, 9));
  config.keep_top_k = 3;
  EXPECT_THAT(StepsToKeep(config, values), ElementsAre(2, 4, 6, 9));
  config.keep_top_k = 1;
  config.metric = CheckpointMetric{.higher_is_better = false};
  EXPECT_THAT(StepsToKeep(config, values), ElementsAre(4, 9));
  config.metric.reset();
  EXPECT_THAT(StepsToKeep(config, values), ElementsAre(8, 9));
  config.keep_top_k = 0;
  EXPECT_THAT(StepsToKeep(config, values), ElementsAre(9));
  config.keep_top_k.reset();
  EXPECT_EQ(StepsToKeep(config, values).size(), 6);
  config.ft_keep_latest_k = 2;
  EXPECT_THAT(StepsToKeep(config, values), ElementsAre(2, 4, 6, 8, 9));
}

RC_GTEST_PROP(CountCheckpoints, IsNeverBelowWhatPruningLeavesAndIsExactWithoutRanking, ()) {
  const auto between = [](int64_t least, int64_t most) { return *rc::gen::inRange(least, most + 1); };
  const auto perhaps = [&](int64_t least, int64_t most) {
    return between(0, 1) == 0 ? std::nullopt : std::optional(between(least, most));
  };
  CheckpointingConfig config{.save_period = between(1, 6),
                             .keep_top_k = perhaps(0, 4),
                             .ft_save_period = perhaps(1, 6),
                             .ft_keep_latest_k = perhaps(0, 3)};
  if (between(0, 1) == 1) config.metric.emplace();
  std::map<int64_t, std::optional<double>> on_disk;
  int64_t most = 0;
  const auto launch = [&](int64_t from, int64_t last) {
    most = 0;
    for (int64_t step = from + 1; step <= last; ++step) {
      if (step < last && !SaveIsPeriodic(config, step)) continue;
      on_disk[step] = static_cast<double>(between(0, 9));
      most = std::max(most, std::ssize(on_disk));
      const std::set<int64_t> kept = StepsToKeep(config, on_disk);
      std::erase_if(on_disk, [&](const auto& entry) { return !kept.contains(entry.first); });
    }
  };
  const int64_t stopped = between(0, 1) * between(1, 20);
  const int64_t last = stopped + between(1, 40);
  launch(0, stopped);
  const CheckpointCounts counts = CountCheckpoints(config, std::ssize(on_disk), stopped, last);
  launch(stopped, last);

  RC_ASSERT(counts.most >= most);
  RC_ASSERT(counts.in_the_end >= std::ssize(on_disk));
  if (stopped == 0 && !config.metric && !config.ft_save_period) {
    RC_ASSERT(counts.most == most);
    RC_ASSERT(counts.in_the_end <= std::ssize(on_disk) + 1);
  }
}

TEST_F(Checkpoint, ARunThatCannotFitItsDiskIsRefusedAtTheStart) {
  const auto review = [&](int64_t vocab, const Overrides& overrides) {
    const ProgressSink progress = [&](const std::string& line) { progress_.push_back(line); };
    PreparedJob job = PrepareJob(
        folder_.Job(Overrides{"checkpointing.checkpoint_dir=" + Checkpoints().string()} + overrides), progress);
    job.model.shape.vocab = vocab;
    return Refusal([&] { RequireRoomToSave(job, progress); });
  };
  // An embedding and a head, of 64 columns at 12 bytes each, make this 1.5 PiB.
  constexpr int64_t kHuge = int64_t{1} << 40;
  EXPECT_THAT(review(kHuge, Steps(100, 10)),
              AllOf(HasSubstr("checkpointing.checkpoint_dir: this run needs 6291456.0 GiB for 4 checkpoints"),
                    HasSubstr(Checkpoints().string()), HasSubstr("keep_top_k")));
  EXPECT_THAT(review(kHuge, Steps(1)), HasSubstr("1 checkpoint of 1572864.0 GiB and the trained model"));
  EXPECT_THAT(review(kHuge, Steps(100, 10) + Overrides{"policy.dtensor_cfg.lora_cfg.enabled=true"}),
              HasSubstr("the trained model"));
  EXPECT_EQ(review(kHuge, {"checkpointing.enabled=false"}), "");

  const Overrides endless{"grpo.max_num_epochs=2000000000", "grpo.max_num_steps=2000000000",
                          "checkpointing.save_period=1"};
  EXPECT_EQ(review(264, endless), "");
  EXPECT_THAT(progress_, IsEmpty());
  EXPECT_EQ(review(264, endless + Overrides{"checkpointing.keep_top_k=null"}), "");
  EXPECT_THAT(progress_, ElementsAre(HasSubstr("warning: this run needs")));
  EXPECT_THAT(review(kHuge, endless + Overrides{"checkpointing.keep_top_k=null"}), HasSubstr("this run needs"));
}

TEST_F(Checkpoint, AFolderThatCannotBeMadeIsFoundWithoutWriting) {
  for (const std::string key : {"logger.log_dir", "checkpointing.checkpoint_dir"}) {
    const auto refusal = [&](const std::string& folder) {
      return Refusal([&] { RequireWritableFolders(folder_.Job({absl::StrCat(key, "=", folder_.PathOf(folder))})); });
    };
    EXPECT_THAT(refusal("rows.jsonl/below"), HasSubstr(key + ": cannot write in"));
    EXPECT_EQ(refusal("new/below"), "");
    EXPECT_FALSE(fs::exists(folder_.path() / "new"));
  }
}

TEST_F(Checkpoint, IsSavedByEitherPeriodAndAtTheEnd) {
  Train(Validating(Steps(7, 4) + Overrides{"checkpointing.ft_save_period=3", "checkpointing.keep_top_k=null",
                                           "grpo.val_period=4", "checkpointing.save_consolidated=true"}));
  EXPECT_THAT(Folders(), ElementsAre("step_3", "step_4", "step_6", "step_7"));
  const Json info = Info(4);
  for (const auto& [name, value] : Metrics{{"total_steps", 4},
                                           {"current_epoch", 1},
                                           {"current_step", 2},
                                           {"consumed_samples", 8},
                                           {"total_valid_tokens", 48},
                                           {"val_reward", 1},
                                           {"val:accuracy", 1}}) {
    EXPECT_EQ(info.at(name), value) << name;
  }
  EXPECT_FALSE(Info(6).contains("val_reward"));
  EXPECT_EQ(ReadFile(Step(4) / "config.yaml"), ReadFile(Log("config.yaml")));
  EXPECT_EQ(ReadFile(Step(7) / "policy/consolidated/model.safetensors"), ReadFile(Log("model/model.safetensors")));
}

TEST_F(Checkpoint, AResumedRunAsksForWhatTheUnbrokenOneDid) {
  const Overrides job = Validating(
      Steps(6) + Overrides{"grpo.val_period=3", "grpo.val_at_start=true",
                           "policy.scheduler={name:torch.optim.lr_scheduler.LinearLR,kwargs:{total_iters:10}}"});
  Train(job);
  const std::string unbroken = TakeRequests();
  const Json last = Info(6);
  for (const int step : {2, 3}) {  // At an epoch's end, and within one at a step that validates.
    StopAt(step);
    EXPECT_EQ(Train(job).outcome, Outcome::kStopped);
    StopNoMore();
    EXPECT_EQ(Relaunch(job).outcome, Outcome::kFinished);
    EXPECT_EQ(TakeRequests(), unbroken);
    EXPECT_EQ(fake_.weight, 6);
    EXPECT_EQ(Info(6), last);
  }
}

TEST_F(Checkpoint, KeepingTheBestKeepsTheLatestToo) {
  fake_.reply = [&](const GroupRequest& /*request*/, int /*index*/) { return fake_.weight == 1 ? "5" : "0"; };
  const Overrides best = Validating({"checkpointing.keep_top_k=1", "grpo.val_period=1"});
  Train(Steps(3, 1) + best);
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_3"));
  Relaunch(Steps(4, 1) + best);
  EXPECT_THAT(progress_, Contains("Resuming from " + Step(3).string()));
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_4"));
}

TEST_F(Checkpoint, AMetricThatWillNeverComeIsRefusedEarly) {
  EXPECT_THAT(Refusal([&] { Train(Validating({"grpo.val_period=900", "checkpointing.metric_name='val:loss'"})); }),
              AllOf(HasSubstr("does not report val:loss"), HasSubstr("val:accuracy")));
  EXPECT_EQ(loads_, 0);
  EXPECT_THAT(Refusal([&] { Train(Steps(9) + Overrides{"checkpointing.metric_name='train:rewrd'"}); }),
              HasSubstr("train:reward"));
  EXPECT_EQ(fake_.updates.size(), 1);
}

TEST_F(Checkpoint, TrainingGoesOnWhileItIsWritten) {
  std::promise<void> second_update;
  fake_.before_writing = [&, updated = second_update.get_future().share()](const fs::path& /*folder*/) {
    updated.wait();
  };
  fake_.after_update = [&] {
    if (fake_.weight != 2) return;
    EXPECT_THAT(ListCheckpoints(Checkpoints()), IsEmpty());
    second_update.set_value();
  };
  Train(Steps(2, 1));
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_2"));
  fake_.Load(Step(1) / "policy");
  EXPECT_EQ(fake_.weight, 1);
}

TEST_F(Checkpoint, AFullDiskFailsTheSaveAndHarmsNoEarlierOne) {
  const Overrides job = Steps(1000000, 2) + Overrides{"checkpointing.keep_top_k=1", "logger.max_sample_log_mib=0"};
  Train(job + Steps(2, 2));
  {
    // The kernel then cuts short and refuses writes, as when the disk is full.
    rlimit limit{};
    getrlimit(RLIMIT_FSIZE, &limit);
    const absl::Cleanup restore = [limit] { setrlimit(RLIMIT_FSIZE, &limit); };
    std::signal(SIGXFSZ, SIG_IGN);
    limit.rlim_cur = 1 << 20;
    setrlimit(RLIMIT_FSIZE, &limit);
    fake_.before_writing = [](const fs::path& folder) { WriteFileDurably(folder / "big", std::string(2 << 20, 'x')); };
    EXPECT_THAT([&] { Relaunch(job); }, ThrowsMessage<Error>(HasSubstr("saving step 4 failed: cannot write")));
  }
  launch_ = "exp_002";
  EXPECT_EQ(Status(), "failed");
  EXPECT_LE(fake_.weight, 6);
  EXPECT_THAT(Folders(), ElementsAre("step_2"));

  fake_.before_writing = [](const fs::path& /*folder*/) {};
  folder_.Write("checkpoints/tmp_step_4.0badf00d/policy/weights/model.safetensors", "left by a kill");
  Relaunch(job + Steps(4, 2));
  EXPECT_EQ(fake_.weight, 4);
  EXPECT_THAT(Folders(), ElementsAre("step_4"));
}

TEST_F(Checkpoint, ALogThatCannotBeWrittenCostsNoTrainingAndIsToldOnce) {
  fake_.after_update = [&] {
    if (fake_.weight == 3) folder_.Write(Log("train_data_step3.jsonl/in the way"), "");
  };
  EXPECT_THAT([&] { Train(Steps(100)); },
              ThrowsMessage<Error>(AllOf(HasSubstr("cannot write " + Log("train_data_step3.jsonl").string()),
                                         HasSubstr("max_sample_log_mib=0"), HasSubstr(Step(4).string()))));
  EXPECT_EQ(fake_.weight, 4);
  EXPECT_THAT(Folders(), ElementsAre("step_4"));
  EXPECT_EQ(Series("train/loss").size(), 4);
  EXPECT_EQ(Status(), "failed");
  EXPECT_THAT(progress_, Contains(HasSubstr("cannot write")).Times(0));
}

TEST_F(Checkpoint, TheStatusIsWrittenOverWhereNoNewFileCanBeMade) {
  fake_.after_update = [&] { fs::create_directory(Log(absl::StrCat("status.json.", getpid(), ".unfinished"))); };
  Train();
  EXPECT_EQ(Status(), "finished");
}

TEST_F(Checkpoint, AnExportThatEndsEarlyLeavesNothingAndSaysWhereTheTrainingIs) {
  observe_ = [&] { abort_ = standing_.stage == LaunchStage::kEnding; };
  EXPECT_THAT([&] { Train(); }, ThrowsMessage<Error>(HasSubstr("reins export " + Step(2).string())));
  for (const auto& entry : fs::directory_iterator(Log(""))) EXPECT_TRUE(entry.is_regular_file()) << entry;

  observe_ = [&] { abort_ = false; };
  EXPECT_TRUE(fs::exists(Relaunch().model_folder / "model.safetensors"));
}

TEST_F(Checkpoint, AFailedSaveEndsTheRunLongBeforeTheNextIsDue) {
  fake_.before_writing = [](const fs::path& /*folder*/) { throw Error("No space left on device"); };
  Overrides job = Steps(1000000, 1000000) + Overrides{"grpo.max_num_epochs=1000000", "logger.max_sample_log_mib=0"};
  job.emplace_back("checkpointing.ft_save_period=200");
  fake_.after_update = [&] {
    if (fake_.weight > 200) std::this_thread::sleep_for(std::chrono::milliseconds(fake_.updates.size() - 200));
  };
  EXPECT_THAT([&] { Train(job); }, ThrowsMessage<Error>(HasSubstr("No space left")));
  EXPECT_LT(fake_.weight, 400);
}

TEST_F(Checkpoint, ASaveInProgressOutlivesAFailedStep) {
  fake_.after_update = [&] { fake_.loss = NAN; };
  EXPECT_THROW(Train(Steps(9, 1)), Error);
  EXPECT_THAT(Folders(), ElementsAre("step_1"));
}

TEST_F(Checkpoint, TheDeadlineSavesAndStopsBeforeAStepWouldMissIt) {
  const JobResult result = Train(Steps(100) + Deadline(10));
  EXPECT_EQ(result.outcome, Outcome::kDeadline);
  EXPECT_EQ(Status(), "deadline");
  EXPECT_EQ(fake_.updates.size(), 2);
  EXPECT_THAT(Folders(), ElementsAre("step_2"));

  EXPECT_EQ(Relaunch(Steps(100) + Deadline(10)).steps, 4);
  EXPECT_THAT(Folders(), ElementsAre("step_4"));
  EXPECT_EQ(Relaunch(Steps(6) + Deadline(10)).outcome, Outcome::kFinished);
}

TEST_F(Checkpoint, TheDeadlineCountsLoadingButALaunchAlwaysMoves) {
  load_time_ = Seconds(10);
  EXPECT_EQ(Train(Steps(100) + Deadline(20)).steps, 2);
  EXPECT_EQ(Train(Steps(100) + Deadline(5)).steps, 1);
}

TEST_F(Checkpoint, TheDeadlineAllowsForADueValidation) {
  // Step 3 would end at 12.5 s, and its validation at 14.5 s.
  const Overrides validating = Validating({"grpo.val_at_start=true"});
  EXPECT_EQ(Train(Steps(100) + Deadline(14) + validating).steps, 3);
  EXPECT_EQ(Train(Steps(100) + Deadline(14) + validating + Overrides{"grpo.val_period=3"}).steps, 2);
  EXPECT_EQ(Train(Steps(100) + Deadline(12) + Validating({"grpo.val_period=3"})).steps, 2);  // Not yet timed.
}

TEST_F(Checkpoint, TheDeadlineAllowsForTheSave) {
  fake_.save_time = Seconds(20);
  fake_.after_update = [&] {
    while (fake_.weight > 5 && ListCheckpoints(Checkpoints()).empty()) std::this_thread::yield();
  };
  const Seconds start = fake_.clock.Now();
  EXPECT_EQ(Train(Steps(100, 5) + Deadline(69)).outcome, Outcome::kDeadline);
  EXPECT_LT(fake_.clock.Now() - start, Seconds(69));

  // The next launch knows it before its own first save.
  const int64_t steps = ListCheckpoints(Checkpoints()).rbegin()->first;
  fake_.after_update = [] {};
  EXPECT_EQ(Relaunch(Steps(100) + Deadline(25)).steps, steps + 1);
}

TEST_F(Checkpoint, AFinishedRunSaysSoAndLoadsNothing) {
  const fs::path model = Train().model_folder;
  const JobResult again = Relaunch();
  EXPECT_EQ(loads_, 1);
  EXPECT_EQ(again.outcome, Outcome::kFinished);
  EXPECT_EQ(again.steps, 2);
  EXPECT_EQ(again.model_folder, model);
  EXPECT_THAT(progress_, Contains(HasSubstr("already finished, at step 2")));

  EXPECT_EQ(Relaunch({"grpo.max_num_epochs=2"}).steps, 4);
}

TEST_F(Checkpoint, ARunThatReachedItsThresholdStaysFinished) {
  const Overrides job = Validating(Steps(9) + Overrides{"grpo.val_period=2", "grpo.stop_at_validation_metric=accuracy",
                                                        "grpo.stop_at_validation_threshold=0.5"});
  EXPECT_EQ(Train(job).steps, 2);
  EXPECT_EQ(Relaunch(job).steps, 2);
  EXPECT_EQ(Relaunch(job + Overrides{"grpo.stop_at_validation_threshold=2"}).steps, 9);
}

TEST_F(Checkpoint, TheModelIsNotLostIfTheJobDiesBeforeItsExport) {
  const std::string weights = ReadFile(Train().model_folder / "model.safetensors");
  fs::remove_all(Log("model"));
  launch_ = "exp_002";
  EXPECT_EQ(Relaunch().model_folder, Log("model"));
  EXPECT_EQ(ReadFile(Log("model/model.safetensors")), weights);
  EXPECT_EQ(loads_, 1);
}

TEST_F(Checkpoint, DataThatRunsDryMakesTheStepBeforeTheLast) {
  const Overrides sampling = DynamicSampling() + Overrides{"grpo.max_num_epochs=2"};
  for (const char* period : {"checkpointing.save_period=1000", "checkpointing.save_period=2"}) {
    const JobResult result = Train(sampling + Overrides{period});
    launch_ = result.log_folder.filename();
    EXPECT_EQ(result.steps, 2);
    EXPECT_THAT(Folders(), ElementsAre("step_2"));
    EXPECT_THAT(ValidatedSteps(), ElementsAre(2));
    EXPECT_EQ(Lines("metrics.jsonl").size(), 2);
    EXPECT_EQ(Series("train/loss").size(), 2);

    loads_ = 0;
    EXPECT_EQ(Relaunch(sampling).steps, 2);
    EXPECT_EQ(loads_, 0);
    EXPECT_EQ(Relaunch(sampling + Overrides{"grpo.max_num_epochs=3"}).steps, 3);
  }
}

TEST_F(Checkpoint, AResumeSaysHowTheConfigHasChanged) {
  Train(Steps(1) + Overrides{"checkpointing.save_optimizer=false"});
  Relaunch(Steps(2) + Overrides{"policy.optimizer.kwargs.lr=0.25"});
  EXPECT_THAT(progress_, Contains(AllOf(HasSubstr("\n  grpo.max_num_steps: 1 -> 2"),
                                        HasSubstr("kwargs.lr: 5e-06 -> 0.25"), ::testing::Not(HasSubstr("seed")))));
  EXPECT_THAT(progress_, Contains(HasSubstr("no optimizer state")));
}

TEST_F(Checkpoint, AnotherJobsIsRefusedUnlessAllowed) {
  Train(Steps(1));
  const auto refusal = [&](const Overrides& changes) { return Refusal([&] { Relaunch(Steps(2) + changes); }); };
  EXPECT_THAT(refusal({"env.math.math_verify_impl=last_number"}),
              AllOf(HasSubstr("another reward"), HasSubstr("allow_changes")));
  EXPECT_THAT(refusal({"policy.hf_config_overrides={num_hidden_layers:2}"}), HasSubstr("another model"));
  EXPECT_THAT(refusal({"policy.dtensor_cfg.lora_cfg.enabled=true"}), HasSubstr("another model"));
  weights_fingerprint_ = "retrained under the same path";
  EXPECT_THAT(refusal({}), HasSubstr("another model"));
  weights_fingerprint_ = "";
  WriteRows({"7", "8", "9", "6"});
  EXPECT_THAT(refusal({}), HasSubstr("another data set"));
  EXPECT_EQ(loads_, 1);

  EXPECT_EQ(refusal({"checkpointing.allow_changes=true"}), "");
  EXPECT_EQ(fake_.weight, 2);
  EXPECT_EQ(Info(2)["data_position"], Json({{"epoch", 0}, {"rows", 2}}));
}

TEST_F(Checkpoint, FilesMayMove) {
  Train(Steps(1));
  fs::rename(folder_.path() / "model", folder_.path() / "moved");
  fs::rename(folder_.path() / "rows.jsonl", folder_.path() / "moved.jsonl");
  fs::rename(Checkpoints(), folder_.path() / "archive");
  Relaunch(Steps(2) + Overrides{"policy.model_name=" + folder_.PathOf("moved"),
                                "data.train.data_path=" + folder_.PathOf("moved.jsonl"),
                                "checkpointing.checkpoint_dir=" + folder_.PathOf("archive")});
  EXPECT_EQ(fake_.updates.size(), 2);
}

TEST_F(Checkpoint, TwoJobsCannotShareAFolder) {
  {
    const CheckpointDir held({.checkpoint_dir = Checkpoints()}, {"another", 1}, [](const std::string& /*line*/) {});
    const fs::path staged = held.Stage(1);
    EXPECT_THAT(Refusal([&] { Relaunch(); }), HasSubstr(absl::StrCat("another job (process ", getpid())));
    EXPECT_EQ(loads_, 0);
    EXPECT_TRUE(fs::exists(staged));
  }
  EXPECT_EQ(Relaunch().steps, 2);
}

TEST_F(Checkpoint, AReplacedAttemptThatWakesCanChangeNothing) {
  const Overrides keep_all{"checkpointing.keep_top_k=null"};
  Relaunch(Steps(2, 1) + keep_all);
  const CheckpointingConfig config{.checkpoint_dir = Checkpoints(), .keep_top_k = 1};
  const auto quiet = [](const std::string& /*line*/) {};
  {
    const CheckpointDir frozen(config, {"job", 1}, quiet);
    const fs::path staged = frozen.Stage(9);

    attempt_ = {"job", 2};
    EXPECT_EQ(Relaunch(Steps(4, 1) + keep_all).steps, 4);
    EXPECT_EQ(standing_.checkpoint_step, 4);

    fs::create_directories(staged / "policy");  // As its worker would, on waking.
    EXPECT_THAT([&] { frozen.Commit(staged, {.step = 9}); }, ThrowsMessage<Error>(HasSubstr("taken over")));
    EXPECT_THROW(frozen.WriteStatus({.step = 9}), Error);
    frozen.Prune();
    fs::remove_all(staged);
  }
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_2", "step_3", "step_4"));
  EXPECT_THAT([&] { CheckpointDir(config, {"job", 1}, quiet); }, ThrowsMessage<Error>(HasSubstr("a later attempt")));
  EXPECT_EQ(Relaunch(Steps(5, 1)).steps, 5);
}

TEST_F(Checkpoint, PreparingAJobWritesNothing) {
  PrepareJob(folder_.Job({"checkpointing.checkpoint_dir=" + Checkpoints().string()}),
             [](const std::string& /*line*/) {});
  EXPECT_FALSE(fs::exists(Checkpoints()));
  EXPECT_THAT(Refusal([&] { Relaunch({"checkpointing.checkpoint_dir=" + folder_.PathOf("rows.jsonl")}); }),
              HasSubstr("checkpointing.checkpoint_dir: cannot write"));
}

TEST_F(Checkpoint, DamageToAnyFileIsFound) {
  Train();
  const auto refusal = [&] { return Refusal([&] { VerifyCheckpoint(Step(2), ReadManifest(Step(2))); }); };
  std::vector<fs::path> files;
  for (const auto& entry : fs::recursive_directory_iterator(Step(2))) {
    if (entry.is_regular_file()) files.push_back(entry);
  }
  EXPECT_GE(files.size(), 8);
  for (const fs::path& file : files) {
    const std::string whole = ReadFile(file);
    std::string flipped = whole;
    flipped[whole.size() / 2] ^= 1;
    for (const std::string& damaged : {flipped, whole.substr(0, whole.size() / 2), std::string(whole.size(), '[')}) {
      folder_.Write(file, damaged);
      EXPECT_THAT(refusal(), HasSubstr(file));
    }
    fs::remove(file);
    EXPECT_THAT(refusal(), HasSubstr(file));
    folder_.Write(file, whole);
  }
  EXPECT_EQ(refusal(), "");
}

TEST_F(Checkpoint, ADamagedOneIsNamedKeptAndPassedOver) {
  Train(Steps(3, 1));
  const fs::path weights = "policy/weights/model.safetensors";
  for (int time = 0; time < 2; ++time) {
    FlipLastByte(Step(3) / weights);
    Relaunch(Steps(3, 1));
  }
  EXPECT_THAT(progress_, Contains(HasSubstr((Step(3) / weights).string() + " does not match")).Times(2));
  EXPECT_EQ(fake_.weight, 3);

  Replace(Step(1) / "training_info.json", "total_steps", "total_stops");
  Relaunch(Steps(5, 1) + Overrides{"checkpointing.keep_top_k=1"});
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_3.damaged", "step_3.damaged.2", "step_5"));
}

TEST_F(Checkpoint, IfAllAreDamagedTheRunDoesNotStartOver) {
  Train(Steps(2, 1));
  fs::remove(Step(1) / "manifest.json");
  FlipLastByte(Step(2) / "config.yaml");
  for (int time = 0; time < 2; ++time) {
    EXPECT_THAT(
        Refusal([&] { Relaunch(Steps(3)); }),
        AllOf(HasSubstr("every checkpoint"), HasSubstr("step_1/manifest.json"), HasSubstr("step_2/config.yaml")));
  }
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_2"));
}

TEST_F(Checkpoint, ANewerFormatIsRefusedAndNotTakenForDamage) {
  Train(Steps(2, 1));
  Replace(Step(2) / "manifest.json", "\"format_version\": 1", "\"format_version\": 2");
  EXPECT_THAT(Refusal([&] { Relaunch(Steps(3)); }), AllOf(HasSubstr("has format 2"), HasSubstr("use a newer")));
  EXPECT_THAT(Folders(), ElementsAre("step_1", "step_2"));
}

}  // namespace
}  // namespace reins::testing
