#include <absl/strings/str_format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "algorithms/data_cursor.h"
#include "algorithms/job.h"
#include "algorithms/logs/log_folder.h"
#include "base/error.h"
#include "base/files.h"
#include "tests/algorithms/loop_fixture.h"
#include "tests/support/refusal.h"

namespace reins::testing {
namespace {

namespace fs = std::filesystem;
using ::testing::AllOf;
using ::testing::Contains;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

using Loop = LoopTest;

TEST(DataCursor, ShufflesEachEpochAnewAndDropsAShortBatch) {
  const auto batches = [](bool shuffle, uint64_t seed) {
    DataCursor cursor({.rows = 10, .rows_per_batch = 4, .epochs = 2, .shuffle = shuffle, .seed = seed}, {});
    std::vector<std::vector<int64_t>> all;
    while (const auto rows = cursor.Next()) all.push_back(*rows);
    return all;
  };
  const auto steps = batches(true, 7);
  ASSERT_EQ(steps.size(), 4);
  for (const int first : {0, 2}) {
    std::set<int64_t> epoch(steps[first].begin(), steps[first].end());
    epoch.insert(steps[first + 1].begin(), steps[first + 1].end());
    EXPECT_EQ(epoch.size(), 8);
  }
  EXPECT_NE(steps[0], steps[2]);
  EXPECT_NE(batches(true, 8), steps);
  EXPECT_THAT(batches(false, 7)[3], ElementsAre(4, 5, 6, 7));
  EXPECT_EQ(DataCursor({.rows = 10, .epochs = INT64_MAX}, {}).BatchesLeft(), INT64_MAX);
}

TEST_F(Loop, EndsWithTheLastEpochOrTheStepLimit) {
  EXPECT_EQ(Train({"grpo.max_num_epochs=3"}).steps, 6);
  EXPECT_EQ(Train({"grpo.max_num_epochs=3", "grpo.max_num_steps=5"}).steps, 5);
  EXPECT_EQ(fake_.updates.size(), 11);
  EXPECT_THAT(Refusal([&] { Train({"grpo.num_prompts_per_step=6"}); }),
              HasSubstr("grpo.num_prompts_per_step: a step takes 6 rows, but the training data has only 5"));
}

TEST_F(Loop, AStepTrainsOnItsGroupsInTheOrderAskedFor) {
  const JobResult result = Train({"grpo.max_num_steps=1", "data.shuffle=false", "grpo.advantage_clip_low=-0.5"});

  EXPECT_EQ(fake_.calls, "generate reference update save ");
  const auto& [denominators, batch, rates] = fake_.updates.at(0);
  EXPECT_THAT(batch.samples[0].tokens, ElementsAre('1', kEnd));
  EXPECT_THAT(batch.samples[2].tokens, ElementsAre('2', kEnd));
  EXPECT_THAT(batch.per_token.at(column::kAdvantage), ElementsAre(1, 1, -.5, -.5, -.5, -.5, 1, 1, -.5, -.5, -.5, -.5));
  EXPECT_THAT(batch.per_token.at(column::kTokenMask), Each(1));
  EXPECT_THAT(batch.per_token.at(column::kReferenceLogProb), Each(FakeGroups::kReferenceLogProb));
  EXPECT_FALSE(batch.per_token.contains(column::kPreviousLogProb));
  EXPECT_EQ(denominators.tokens, 12);
  EXPECT_EQ(denominators.sequences, 4);

  ExpectMetrics(1, {{"train/reward", 0.5},
                    {"train/total_num_tokens", 92},
                    {"train/mean_prompt_length", 20},
                    {"train/truncation_rate", 0},
                    {"train/advantages/mean", 0},
                    {"train/advantages/sum", -4},
                    {"train/baseline_reward/pct_1", 50},
                    {"train/max_seq_mult_prob_error", std::exp(0.25 - 0.12345679)},
                    {"engine/graphs_captured", 3},
                    {"timing/train/generation", 2},
                    {"timing/train/total_step_time", 3.5},
                    {"performance/tokens_per_sec", 92 / 3.5},
                    {"performance/generation_tokens_per_sec_per_gpu", 46}});
  EXPECT_EQ(Status(), "finished");
  EXPECT_EQ(result.model_folder, Log("model"));
  EXPECT_EQ(ReadJson(Log("model/config.json"))["dtype"], "float32");
  EXPECT_EQ(LoadJobConfig(Log("config.yaml")).loop.max_num_steps, 1);
  EXPECT_THAT(progress_.back(), HasSubstr(Log("model").string()));
}

TEST_F(Loop, RowsWithTheSameTextAreSeparateGroups) {
  folder_.Write("rows.jsonl", "{\"input\": \"1\", \"output\": 1}\n{\"input\": \"1\", \"output\": 2}");
  Train({"data.shuffle=false"});
  EXPECT_THAT(fake_.updates.at(0).batch.Slice(2, 4).per_token.at(column::kAdvantage), Each(0));
}

TEST_F(Loop, SeveralUpdatesTakePreviousLogProbsFirstAndShareOneTick) {
  Train({"policy.train_global_batch_size=2", "loss_fn.reference_policy_kl_penalty=0", "checkpointing.enabled=false",
         "policy.optimizer.kwargs.lr=1",
         "policy.scheduler={name:torch.optim.lr_scheduler.LinearLR,kwargs:{start_factor:0.5,total_iters:1}}"});

  EXPECT_EQ(fake_.calls, "generate previous update update generate previous update update ");
  std::vector<double> rates;
  for (const FakeGroups::Update& update : fake_.updates) {
    rates.push_back(update.rates.learning_rate);
    EXPECT_EQ(update.denominators.tokens, 6);
    EXPECT_THAT(update.batch.per_token.at(column::kPreviousLogProb), Each(FakeGroups::kPolicyLogProb));
  }
  EXPECT_THAT(rates, ElementsAre(0.5, 0.5, 1, 1));
  ExpectMetrics(2, {{"train/loss", 3.5},
                    {"train/grad_norm", 4},
                    {"train/probs_ratio_min", 3},
                    {"train/probs_ratio_max", 4},
                    {"train/global_valid_seqs", 2},
                    {"train/lr", 1}});
  EXPECT_FALSE(fs::exists(Log("model")));
}

TEST_F(Loop, ResponsesAreCutToTheSequenceLimitAndCanBeFiltered) {
  Train({"grpo.max_num_steps=1", "policy.max_total_sequence_length=23", "grpo.overlong_filtering=true"});
  EXPECT_EQ(fake_.submitted.at(0).at(0).max_new_tokens, 3);
  EXPECT_THAT(fake_.updates.at(0).batch.per_sample.at(column::kSampleMask), ElementsAre(1, 0, 1, 0));
  EXPECT_EQ(fake_.updates.at(0).denominators.tokens, 4);
  ExpectMetrics(1, {{"train/truncation_rate", 0.5}, {"train/natural_termination_rate", 0.5}, {"train/reward", 0.5}});
}

TEST_F(Loop, AnOverlongPromptIsMaskedCountedAndMentionedOnce) {
  const std::string too_long(21, '1');
  WriteRows({too_long, "2", too_long, too_long});
  Train({"data.shuffle=false", "data.max_input_seq_length=32"});

  ASSERT_EQ(fake_.submitted.size(), 1);
  EXPECT_EQ(fake_.submitted[0].size(), 1);
  EXPECT_THAT(fake_.updates.at(0).batch.per_sample.at(column::kSampleMask), ElementsAre(0, 0, 1, 1));
  ExpectMetrics(1, {{"train/num_overlong_prompts", 1}, {"train/reward", 0.25}});
  ExpectMetrics(2, {{"train/num_overlong_prompts", 2}, {"train/global_valid_toks", 0}});
  EXPECT_THAT(ReadText(Log("metrics.jsonl")), ::testing::Not(HasSubstr("null")));
  EXPECT_EQ(Lines("train_data_step2.jsonl").at(0)["stop_reason"], "overlong_prompt");
  EXPECT_THAT(progress_, Contains(HasSubstr("makes a prompt of 40 tokens")).Times(1));
}

TEST_F(Loop, TheUserIsToldIfEveryPromptIsOverlong) {
  EXPECT_THAT(Refusal([&] { Train({"data.max_input_seq_length=20"}); }),
              AllOf(HasSubstr("all 5 training prompts"), HasSubstr("The shortest has 20")));
}

TEST_F(Loop, ValidatesWhenDue) {
  Train(Validating({"grpo.max_num_epochs=9", "grpo.max_num_steps=7", "grpo.val_period=2", "grpo.val_start_at=3",
                    "grpo.val_at_start=true", "grpo.val_at_end=true"}));
  EXPECT_THAT(ValidatedSteps(), ElementsAre(0, 4, 6, 7));
  ExpectMetrics(4, {{"timing/validation/total_validation_time", 2}, {"timing/train/total_step_time", 5.5}});
  EXPECT_THAT(progress_, Contains("step 0  validation accuracy 100.0%  length 2  5 samples"));
  EXPECT_THAT(progress_, Contains("step 2/7  reward 0.500  length 3  26 tokens/s  3.50 s/step  18s left"));
}

TEST_F(Loop, ValidationCountsALastPartialBatchOnce) {
  WriteRows({"1", "2", "3", "4", "5", "6"});
  fake_.reply = [](const GroupRequest& /*request*/, int index) { return index == 0 ? "5" : "0"; };
  Train(Validating({"grpo.val_at_start=true", "grpo.val_batch_size=4", "grpo.max_val_samples=5",
                    "grpo.val_num_generations_per_prompt=2", "logger.num_val_samples_to_print=1"}));
  EXPECT_EQ(fake_.submitted.at(0).size(), 5);
  ExpectMetrics(0, {{"validation/num_samples", 10}, {"validation/accuracy", 0.1}, {"validation/pass_k", 0.2}});
  EXPECT_EQ(Lines("val_data_step0.jsonl").size(), 10);
  EXPECT_THAT(progress_, Contains(HasSubstr("response \"5\"")).Times(1));
}

TEST_F(Loop, DrawsAreKeyedApartAndValidationDoesNotMoveThem) {
  const auto keys = [&](const Overrides& overrides) {
    fake_.submitted.clear();
    Train(overrides);
    std::set<uint64_t> all;
    for (const auto& requests : fake_.submitted) {
      for (const GroupRequest& request : requests) EXPECT_TRUE(all.insert(request.key).second);
    }
    return all;
  };
  const std::set<uint64_t> training = keys({});
  EXPECT_THAT(keys(Validating({"grpo.val_period=1", "grpo.val_batch_size=2"})), ::testing::IsSupersetOf(training));
  EXPECT_NE(keys({"grpo.seed=43"}), training);
}

TEST_F(Loop, ReachingTheThresholdSavesAndFinishes) {
  const Overrides goal =
      Validating({"grpo.max_num_epochs=9", "grpo.val_period=1", "grpo.val_at_start=true",
                  "grpo.stop_at_validation_metric=accuracy", "grpo.stop_at_validation_threshold=0.2"});
  fake_.reply = [&](const GroupRequest& /*request*/, int /*index*/) { return fake_.updates.size() < 3 ? "0" : "5"; };
  const JobResult result = Train(goal);
  EXPECT_EQ(result.steps, 3);
  EXPECT_EQ(Status(), "finished");
  EXPECT_TRUE(fs::exists(Log("model/model.safetensors")));

  const JobResult already_there = Train(goal);
  EXPECT_EQ(already_there.steps, 0);
  EXPECT_TRUE(already_there.model_folder.empty());
}

TEST_F(Loop, TheStopFlagEndsTheRunAfterItsStepAndSaves) {
  fake_.after_update = [&] { stop_ = fake_.updates.size() == 2; };
  const JobResult result = Train(Validating({"grpo.max_num_epochs=9", "grpo.val_period=1"}));
  EXPECT_EQ(result.outcome, Outcome::kStopped);
  EXPECT_EQ(Status(), "stopped");
  EXPECT_EQ(Series("train/loss").size(), 2);
  EXPECT_THAT(ValidatedSteps(), ElementsAre(1, 2));
  EXPECT_TRUE(fs::exists(Log("model/model.safetensors")));

  fake_.calls.clear();
  EXPECT_EQ(Train().outcome, Outcome::kStopped);
  EXPECT_EQ(fake_.calls, "");
}

TEST_F(Loop, ALossThatIsNotFiniteFailsTheJobBeforeItsUpdate) {
  fake_.after_update = [&] { fake_.loss = NAN; };
  EXPECT_THAT([&] { Train(); }, ThrowsMessage<Error>(HasSubstr("the loss is nan")));
  EXPECT_EQ(fake_.calls, "generate reference update generate reference ");
  EXPECT_EQ(Status(), "failed");
  EXPECT_THAT(ReadText(Log("status.json")), HasSubstr("learning rate"));
}

TEST_F(Loop, AGradientThatIsNotFiniteFailsTheJobAndSavesNothing) {
  fake_.grad_norm = INFINITY;
  EXPECT_THAT([&] { Train(); }, ThrowsMessage<Error>(HasSubstr("the gradient norm is inf")));
  EXPECT_FALSE(fs::exists(Log("model")));
}

TEST_F(Loop, SampleLogsHoldWholeSequencesExactlyWhateverTheModelWrites) {
  fake_.reply = [](const GroupRequest& /*request*/, int /*index*/) { return "\xFF\"\n1"; };
  Train({"data.shuffle=false"});

  const std::vector<Json> lines = Lines("train_data_step1.jsonl");
  ASSERT_EQ(lines.size(), 4);
  const Json& line = lines[0];
  EXPECT_EQ(line["content"], Json::array({"<|begin|>user: 1\nassistant: ", "\xEF\xBF\xBD\"\n1"}));
  EXPECT_EQ(line["data_row"]["input"], "1");
  EXPECT_EQ(line["ground_truth"], "1");
  EXPECT_EQ(line["rewards"], 1);
  EXPECT_EQ(line["stop_reason"], "stop_token");
  EXPECT_EQ(line["input_lengths"], 25);
  EXPECT_EQ(line["token_ids"][0], kBegin);
  EXPECT_EQ(line["token_ids"][24], kEnd);
  for (const auto& [field, value] :
       std::map<std::string, float>{{"token_loss_mask", 1},
                                    {"generation_logprobs", FakeGroups::kGenerationLogProb},
                                    {"prev_logprobs", FakeGroups::kPolicyLogProb}}) {
    std::vector<float> expected(20);
    expected.resize(25, value);
    EXPECT_EQ(line[field].get<std::vector<float>>(), expected) << field;
  }
}

TEST_F(Loop, ASampleLogKeepsTheWholeGroupsThatFit) {
  Train({"grpo.num_prompts_per_step=5", "logger.max_sample_log_mib=0.005"});
  EXPECT_LE(fs::file_size(Log("train_data_step1.jsonl")), 0.005 * 1024 * 1024);
  EXPECT_THAT(Lines("train_data_step1.jsonl").size(), ::testing::AnyOf(2, 4, 6));
  EXPECT_FALSE(fs::exists(Train({"logger.max_sample_log_mib=0"}).log_folder / "train_data_step1.jsonl"));
}

TEST_F(Loop, LaunchesAtOnceGetTheNextFreeFolders) {
  folder_.Write("logs/exp_998/status.json", "{}");
  const JobConfig config = folder_.Job();
  std::vector<std::future<std::string>> launches(4);
  for (auto& launch : launches) {
    launch = std::async(std::launch::async, [&] { return LogFolder(config).path().filename().string(); });
  }
  std::set<std::string> names;
  for (auto& launch : launches) names.insert(launch.get());
  EXPECT_THAT(names, ElementsAre("exp_1000", "exp_1001", "exp_1002", "exp_999"));
  EXPECT_THAT(Refusal([&] { Train({"logger.log_dir=" + folder_.PathOf("rows.jsonl")}); }), HasSubstr("logger.log_dir"));
}

TEST_F(Loop, AnAttemptMarksOnlyItsOwnUnfinishedPredecessorsAsFailed) {
  const JobConfig config = folder_.Job();
  const LogFolder stopped(config, {"job", 1});
  stopped.SetEnded(1, Outcome::kStopped);
  const LogFolder later(config, {"job", 4});
  const LogFolder dead(config, {"job", 2});
  const LogFolder other(config, {"another", 1});

  const LogFolder own(config, {"job", 3});

  const auto status = [](const LogFolder& log) { return ReadJson(log.path() / "status.json").at("status"); };
  EXPECT_EQ(status(dead), "failed");
  EXPECT_EQ(status(stopped), "stopped");
  for (const LogFolder* log : {&later, &other, &own}) EXPECT_EQ(status(*log), "running");
}

TEST_F(Loop, ABenchmarkRunsItsWorkloadWithNoText) {
  fs::remove(folder_.path() / "model/tokenizer.json");
  const JobConfig config = ParseJobConfig(absl::StrFormat(
      "bench: {model: '%s', prompts: 3, generations: 2, prompt_tokens: 10, median: 20, sigma: 0.5, cap: 30, steps: 2}\n"
      "logger: {log_dir: '%s'}",
      folder_.PathOf("model"), folder_.PathOf("logs")));
  RunConfig(config);

  EXPECT_EQ(fake_.calls, "generate reference update generate reference update ");
  for (const FakeGroups::Update& update : fake_.updates) {
    std::vector<int32_t> lengths;
    lengths.reserve(update.batch.samples.size());
    for (const Sample& sample : update.batch.samples) lengths.push_back(static_cast<int32_t>(sample.tokens.size()));
    EXPECT_EQ(lengths, ResponseLengths(config.bench->workload));
    EXPECT_THAT(update.batch.per_sample.at(column::kReward), ElementsAre(0, 1, 0, 1, 0, 1));
  }
  const GroupRequest& request = fake_.submitted.at(0).at(0);
  EXPECT_EQ(request.max_new_tokens, 30);
  EXPECT_THAT(request.prompt, AllOf(::testing::SizeIs(10), Each(::testing::Lt(264))));
  EXPECT_NE(request.prompt, fake_.submitted.at(1).at(0).prompt);
  EXPECT_EQ(standing_.metrics.at("timing/train/total_step_time"), 3.5);
}

}  // namespace
}  // namespace reins::testing
