// Generation that runs ahead of training, through the whole loop.

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <random>
#include <set>

#include "algorithms/logs/step_summary.h"
#include "base/error.h"
#include "tests/algorithms/loop_fixture.h"

namespace reins::testing {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::Field;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Async : public LoopTest {
 protected:
  // An age of 0 is synchronous. `own` adds to the algorithm's section.
  JobConfig Config(const std::string& algorithm, int64_t age, const Json& own = Json::object(),
                   Overrides overrides = {}) const {
    const Json rows{{"dataset_name", "ResponseDataset"}, {"data_path", folder_.PathOf("rows.jsonl")}};
    Json recipe{{"policy", {{"model_name", folder_.PathOf("model")}, {"max_total_sequence_length", 64}}},
                {"data", {{"train", rows}, {"validation", rows}, {"max_input_seq_length", 32}}},
                {"env", {{"math", {{"math_verify_impl", "last_number"}}}}},
                {"loss_fn", {{"use_importance_sampling_correction", true}}},
                {"checkpointing", {{"checkpoint_dir", Checkpoints()}, {"save_period", 1000}}},
                {"logger", {{"log_dir", folder_.PathOf("logs")}}}};
    recipe[algorithm] = {{"num_prompts_per_step", 2}, {"num_generations_per_prompt", 2},
                         {"max_num_steps", 6},        {"max_num_epochs", 99},
                         {"val_period", 0},           {"val_at_start", false}};
    if (age > 0) recipe[algorithm]["async_" + algorithm] = {{"enabled", true}, {"max_trajectory_age_steps", age}};
    recipe[algorithm].merge_patch(own);
    for (std::string& setting : overrides) setting.insert(0, "++");
    return ParseJobConfig(recipe.dump(), overrides);
  }

  // Forgets all earlier launches.
  void StartAfresh() {
    std::filesystem::remove_all(Checkpoints());
    std::filesystem::remove_all(folder_.path() / "logs");
    fake_.submitted.clear();
    fake_.sent_versions.clear();
    fake_.updates.clear();
  }

  std::vector<size_t> SubmissionSizes() const {
    std::vector<size_t> sizes;
    sizes.reserve(fake_.submitted.size());
    for (const auto& requests : fake_.submitted) sizes.push_back(requests.size());
    return sizes;
  }

  std::vector<double> Values(const std::string& metric) const {
    std::vector<double> values;
    for (const auto& [step, value] : Series(metric)) values.push_back(value);
    return values;
  }
};

TEST_F(Async, AsksForEachStepAsSoonAsItsAgeAllowsAndForNonePastTheEnd) {
  RunConfig(Config("grpo", 2));
  EXPECT_THAT(SubmissionSizes(), ElementsAre(6, 2, 2, 2));
  EXPECT_THAT(Values("train/avg_trajectory_age"), ElementsAre(0, 1, 2, 2, 2, 2));
  EXPECT_THAT(fake_.sent_versions, ElementsAre(0, 1, 2, 3, 4, 5));
  EXPECT_THAT(Values("timing/train/exposed_generation"), ElementsAre(2, 2, 2, 2, 0, 0));
  EXPECT_EQ(Series("timing/train/weight_sync").size(), 6);
  EXPECT_TRUE(Series("timing/train/generation").empty());

  StartAfresh();
  EXPECT_EQ(RunConfig(Config("grpo", 5, {{"max_num_epochs", 2}})).steps, 4);
  EXPECT_THAT(SubmissionSizes(), ElementsAre(8));
}

TEST_F(Async, ASynchronousRunSendsEachPolicyOnceAndOnlyIfItIsUsed) {
  RunConfig(Config("grpo", 0, {{"max_num_steps", 3}, {"val_at_start", true}, {"val_period", 2}}));
  EXPECT_THAT(fake_.sent_versions, ElementsAre(0, 1, 2));
  EXPECT_TRUE(Series("train/avg_trajectory_age").empty());

  StartAfresh();
  RunConfig(Config("ppo", 0, {{"max_num_steps", 4}, {"policy_training_start_step", 2}, {"val_at_end", true}}));
  EXPECT_THAT(fake_.sent_versions, ElementsAre(0, 4, 8));
}

TEST_F(Async, AWarmUpRunsFurtherAheadButMakesNoSampleOlder) {
  RunConfig(Config(
      "ppo", 1,
      {{"max_num_steps", 8}, {"policy_training_start_step", 4}, {"async_ppo", {{"warmup_generation_lead_steps", 3}}}}));
  // Steps 1 to 4, then 5 and 6. Step 7 must wait for the policy's first change, in step 5.
  EXPECT_THAT(SubmissionSizes(), ElementsAre(8, 2, 2, 2, 2));
  EXPECT_THAT(Values("timing/train/exposed_generation"), ElementsAre(2, 2, 2, 0, 0, 2, 2, 0));
  EXPECT_THAT(Values("train/max_trajectory_age"), ElementsAre(0, 0, 0, 0, 0, 1, 1, 1));
}

TEST_F(Async, ValidationIsUrgentHasTheNewWeightsAndLeavesTheLeadInFlight) {
  const JobResult result = RunConfig(Config(
      "grpo", 3, {{"val_period", 1}, {"stop_at_validation_metric", "accuracy"}, {"stop_at_validation_threshold", 1}}));
  EXPECT_EQ(result.outcome, Outcome::kFinished);
  EXPECT_EQ(result.steps, 1);
  ASSERT_THAT(SubmissionSizes(), ElementsAre(8, 5));
  EXPECT_THAT(fake_.submitted[0], Each(Field(&GroupRequest::urgent, false)));
  EXPECT_THAT(fake_.submitted[1], Each(Field(&GroupRequest::urgent, true)));
  EXPECT_THAT(fake_.sent_versions, ElementsAre(0, 1));
}

TEST_F(Async, TheDeadlineDoesNotWaitForTheLead) {
  size_t answered = 0;
  fake_.pick = [&](size_t /*waiting*/) {
    ++answered;
    return 0;
  };
  const JobResult result =
      RunConfig(Config("grpo", 3, Json::object(), {"checkpointing.checkpoint_must_save_by='00:00:00:05'"}));
  EXPECT_EQ(result.outcome, Outcome::kDeadline);
  EXPECT_EQ(result.steps, 1);
  EXPECT_EQ(answered, 2);
}

TEST_F(Async, AResponseFromTheWrongWeightsIsNeverTrainedOn) {
  fake_.takes_weights = false;
  EXPECT_THAT([&] { RunConfig(Config("grpo", 1)); },
              ThrowsMessage<Error>(HasSubstr("optimizer step -1, when it should have had those of 0 to 1")));
  EXPECT_EQ(fake_.updates.size(), 2);
}

TEST_F(Async, AFirstStepWithNoResponsesLeavesAgesAtTheirBound) {
  WriteRows({std::string(20, '1'), std::string(20, '2'), "3", "4"});
  RunConfig(Config("grpo", 1, {{"max_num_steps", 2}}, {"data.shuffle=false"}));
  EXPECT_THAT(Values("train/max_trajectory_age"), ElementsAre(0, 1));
}

TEST_F(Async, RatesPerGpuCountTheWorkersOfEachPhase) {
  JobConfig config{.cluster = {.gpus_per_node = 8, .generators = 6}};
  const Metrics line{{"train/total_num_tokens", 480},
                     {"timing/train/total_step_time", 10},
                     {"timing/train/generation", 4},
                     {"timing/train/policy_training", 6}};
  const Metrics rates = Throughput(line, 1, config);
  EXPECT_EQ(rates.at("performance/tokens_per_sec_per_gpu"), 6);
  EXPECT_EQ(rates.at("performance/generation_tokens_per_sec_per_gpu"), 20);
  EXPECT_EQ(rates.at("performance/policy_training_tokens_per_sec_per_gpu"), 40);
  config.rollout.async.emplace();
  EXPECT_EQ(Throughput(line, 1, config).at("performance/generation_tokens_per_sec_per_gpu"), 8);
}

class RandomAsyncRun : public Async, public ::testing::WithParamInterface<int> {
 protected:
  int Draw(int least, int most) { return std::uniform_int_distribution(least, most)(random_); }

  // What each optimizer step was given, as prompts and responses.
  std::vector<std::pair<std::vector<Tokens>, std::vector<Tokens>>> Trained() const {
    std::vector<std::pair<std::vector<Tokens>, std::vector<Tokens>>> trained;
    for (const FakeGroups::Update& update : fake_.updates) {
      trained.emplace_back(update.batch.prompts, std::vector<Tokens>());
      for (const Sample& sample : update.batch.samples) trained.back().second.push_back(sample.tokens);
    }
    return trained;
  }

  std::mt19937 random_{static_cast<uint32_t>(GetParam())};
};

// Groups start late and finish in any order, and launches stop at any step. Every step must still train on the rows and
// draws that it has in an unbroken synchronous run, and know how old they are.
TEST_P(RandomAsyncRun, TrainsOnWhatASynchronousRunDoesAndWithinTheAge) {
  const bool ppo = Draw(0, 1) == 1;
  const std::string algorithm = ppo ? "ppo" : "grpo";
  const int age = Draw(1, 4);
  const int warm_up = ppo ? Draw(0, 4) : 0;
  const int epochs = ppo ? Draw(1, 3) : 1;
  const int batches = Draw(1, 2);
  Json own{{"max_num_steps", Draw(5, 14)}, {"max_num_epochs", Draw(3, 7)}, {"val_period", Draw(0, 3)}};
  if (ppo) own.update({{"policy_training_start_step", warm_up}, {"ppo_epochs", epochs}});
  const Overrides overrides{absl::StrCat("policy.train_global_batch_size=", 4 / batches),
                            absl::StrCat("checkpointing.save_optimizer=", Draw(0, 1) == 1 ? "true" : "false")};
  fake_.reply = [](const GroupRequest& request, int index) { return absl::StrCat(request.key % 9973, " ", index); };
  const int64_t steps = RunConfig(Config(algorithm, 0, own, overrides)).steps;
  const auto expected = Trained();

  StartAfresh();
  if (warm_up > 0) own["async_ppo"] = {{"warmup_generation_lead_steps", age + Draw(0, 3)}};
  fake_.pick = [&](size_t waiting) { return Draw(0, static_cast<int>(waiting) - 1); };
  fake_.starts_late = [&] { return Draw(0, 2) == 0; };
  // Unlike versions, `weight` counts updates from the start of the run, whatever a resume loses.
  fake_.log_prob = [&](int32_t version) { return static_cast<float>(fake_.version - version) - fake_.weight; };
  fake_.after_update = [&] { stop_ = stop_ || Draw(1, 5 * epochs * batches) == 1; };
  for (JobResult result{.outcome = Outcome::kStopped}; result.outcome == Outcome::kStopped;) {
    stop_ = false;
    fake_.submitted.clear();
    fake_.sent_versions.clear();
    const int64_t first = result.steps + 1;
    result = RunConfig(Config(algorithm, age, own, overrides));
    launch_ = result.log_folder.filename();

    EXPECT_EQ(std::set(fake_.sent_versions.begin(), fake_.sent_versions.end()).size(), fake_.sent_versions.size());
    int64_t asked = 0;
    for (const auto& requests : fake_.submitted) asked += std::ranges::count(requests, false, &GroupRequest::urgent);
    EXPECT_GE(asked, 2 * (std::min(result.steps + age, steps) - first + 1));
    EXPECT_LE(asked, 2 * (steps - first + 1));

    for (int64_t step = first; step <= result.steps; ++step) {
      for (const Json& sample : Lines(absl::StrCat("train_data_step", step, ".jsonl"))) {
        const double began = -sample["generation_logprobs"].back().get<double>();
        const int64_t missed =
            std::max<int64_t>(step - 1 - warm_up, 0) - (static_cast<int>(began) / (epochs * batches));
        EXPECT_EQ(sample["trajectory_age"], missed) << step;
        EXPECT_LE(missed, age) << step;
      }
    }
  }
  EXPECT_EQ(Trained(), expected);
}

INSTANTIATE_TEST_SUITE_P(Seeds, RandomAsyncRun, ::testing::Range(0, 20));

}  // namespace
}  // namespace reins::testing
