// What GRPO, PPO, distillation and evaluation ask of the groups, step by step.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>
#include <set>

#include "algorithms/algorithm.h"
#include "algorithms/rollouts/rollout.h"
#include "base/error.h"
#include "base/files.h"
#include "tests/algorithms/fake_groups.h"

namespace reins::testing {
namespace {

using ::testing::AllOf;
using ::testing::DoubleEq;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;
using Overrides = std::vector<std::string>;

constexpr const char* kRisingRate =
    "{name:torch.optim.lr_scheduler.LinearLR,kwargs:{start_factor:0.1,end_factor:1,total_iters:9}}";

std::vector<double> RatesOf(const FakeGroups& model) {
  std::vector<double> rates;
  rates.reserve(model.updates.size());
  for (const FakeGroups::Update& update : model.updates) rates.push_back(update.rates.learning_rate);
  return rates;
}

class RolloutAlgorithms : public ::testing::Test {
 protected:
  RolloutAlgorithms() { WriteRows({"1", "2", "3", "4"}); }

  // Row n asks for n, and has the answer given here. The first response of a group says n, and the others 999.
  void WriteRows(const std::vector<std::string>& answers) const {
    std::string rows;
    for (size_t i = 0; i < answers.size(); ++i) {
      rows += Json{{"input", std::to_string(i + 1)}, {"output", answers[i]}}.dump() + "\n";
    }
    folder_.Write("rows.jsonl", rows);
  }

  void Start(const std::string& algorithm, Overrides overrides) {
    const Json rows{{"dataset_name", "ResponseDataset"}, {"data_path", folder_.PathOf("rows.jsonl")}};
    const Json model{{"model_name", folder_.PathOf("model")}};
    Json recipe{{"env", {{"math", {{"math_verify_impl", "last_number"}}}}}};
    if (algorithm == "eval") {
      recipe.update({{"eval", {{"num_tests_per_prompt", 3}}}, {"generation", model}, {"data", rows}});
      recipe["generation"]["temperature"] = 1;
      recipe["generation"]["vllm_cfg"]["max_model_len"] = 64;
    } else {
      recipe.update({{algorithm, {{"num_prompts_per_step", 2}, {"num_generations_per_prompt", 2}}},
                     {"policy", model},
                     {"data", {{"train", rows}}}});
      recipe["policy"]["train_global_batch_size"] = 4;
      recipe["policy"]["max_total_sequence_length"] = 64;
      if (algorithm == "distillation") recipe["teacher"] = model;
    }
    for (std::string& setting : overrides) setting.insert(0, "++");
    job_ = PrepareJob(ParseJobConfig(recipe.dump(), overrides), [](const std::string& /*line*/) {});

    Groups groups = fake_.groups();
    groups.value = job_.config.value ? &critic_ : nullptr;
    const AlgorithmEntry entry = FindAlgorithm(job_.config.algorithm);
    algorithm_ = entry.make(job_, groups);
    data_ = std::make_unique<DataCursor>(
        DataCursor::Settings{job_.data->TrainRows(), entry.loop_settings(job_.config).rows_per_batch}, DataPosition{});
    fake_.calls.clear();
  }

  std::optional<Report> TryStep(int64_t step) { return algorithm_->Step(step, *data_, timings_); }
  Report Step(int64_t step = 1) { return TryStep(step).value_or(Report{}); }
  Report Validate() { return algorithm_->Validate(0, timings_).at(0); }
  const Batch& Trained() const { return fake_.updates.back().batch; }

  ByteModelFolder folder_;
  FakeGroups fake_;
  FakeGroups critic_;
  Timings timings_{fake_.clock};
  PreparedJob job_;
  std::unique_ptr<TrainingAlgorithm> algorithm_;
  std::unique_ptr<DataCursor> data_;
};

TEST_F(RolloutAlgorithms, LogProbsAreTakenOnlyWhereTheyMatter) {
  const std::string no_kl = "loss_fn.reference_policy_kl_penalty=0";
  Start("grpo", {no_kl});
  EXPECT_TRUE(Step().metrics.contains("max_seq_mult_prob_error"));
  EXPECT_EQ(fake_.calls, "generate update ");
  EXPECT_FALSE(timings_.seconds().contains(phase::kLogProbs));

  const std::map<Overrides, std::string> cases{
      {{}, "generate reference update "},
      {{no_kl, "policy.train_global_batch_size=2"}, "generate previous update update "},
      {{no_kl, "grpo.seq_logprob_error_threshold=2"}, "generate previous update "},
      {{no_kl, "policy.dtensor_cfg.lora_cfg={enabled:true,dropout:0.1}"}, "generate previous update "},
      {{"grpo.adv_estimator.name=reinforce_plus_plus", "loss_fn.use_kl_in_reward=true"},
       "generate previous reference update "},
  };
  for (const auto& [overrides, calls] : cases) {
    Start("grpo", overrides);
    Step();
    EXPECT_EQ(fake_.calls, calls) << ::testing::PrintToString(overrides);
  }
}

TEST_F(RolloutAlgorithms, IfEverySampleIsMismatchedGrpoGoesOnAndPpoFails) {
  Start("grpo", {"grpo.seq_logprob_error_threshold=1.1"});
  const Metrics metrics = Step().metrics;
  EXPECT_EQ(metrics.at("num_masked_seqs_by_logprob_error"), 4);
  EXPECT_EQ(metrics.at("masked_correct_pct"), 0.5);
  EXPECT_EQ(metrics.at("global_valid_toks"), 0);

  Start("ppo", {"ppo.seq_logprob_error_threshold=1.1"});
  EXPECT_THAT([&] { Step(); }, ThrowsMessage<Error>(HasSubstr("The smallest error was 1.13")));
}

TEST_F(RolloutAlgorithms, DynamicSamplingKeepsWholeGroupsWhoseUnshapedRewardsDiffer) {
  WriteRows({"0", "2", "0", "0", "5", "6", "0", "8"});
  Start("grpo",
        {"grpo.use_dynamic_sampling=true", "grpo.num_generations_per_prompt=3", "policy.train_global_batch_size=6",
         "grpo.reward_shaping={enabled:true,max_response_length:4,overlong_buffer_length:2}"});
  const Report report = Step();

  EXPECT_THAT(Trained().samples[0].tokens, ElementsAre('2', kEnd));
  EXPECT_THAT(Trained().samples[3].tokens, ElementsAre('5', kEnd));
  EXPECT_THAT(Trained().per_sample.at(column::kReward), ElementsAre(1, -1, -1, 1, -1, -1));
  EXPECT_EQ(report.rollout->prompts.at(1).row->ground_truth, "5");
  EXPECT_EQ(report.metrics.at("dynamic_sampling_num_gen_batches"), 3);
  EXPECT_EQ(report.metrics.at("dynamic_sampling_num_discarded_valid_samples"), 3);
  EXPECT_DOUBLE_EQ(report.metrics.at("reward"), -3.0 / 6);
  EXPECT_DOUBLE_EQ(report.metrics.at("filtered_reward"), -2.0 / 6);

  EXPECT_FALSE(TryStep(2).has_value());
  EXPECT_EQ(fake_.updates.size(), 1);
  std::set<uint64_t> keys;
  for (const auto& requests : fake_.submitted) {
    for (const GroupRequest& request : requests) keys.insert(request.key);
  }
  EXPECT_EQ(keys.size(), 8);
}

TEST_F(RolloutAlgorithms, DynamicSamplingThatFindsTooFewGroupsSaysWhatToRaise) {
  WriteRows({"1", "0", "0", "0", "0", "0"});
  Start("grpo", {"grpo.use_dynamic_sampling=true", "grpo.dynamic_sampling_max_gen_batches=1"});
  EXPECT_THAT([&] { Step(); }, ThrowsMessage<Error>(AllOf(HasSubstr("only 1 of 4"), HasSubstr("max_gen_batches"))));
  Start("grpo", {"grpo.use_dynamic_sampling=true", "grpo.batch_multiplier=1.5"});
  EXPECT_THAT([&] { Step(); }, ThrowsMessage<Error>(AllOf(HasSubstr("only 1 of 6"), HasSubstr("max_num_epochs"))));
}

TEST_F(RolloutAlgorithms, RewardPartsAreScaledAndAnOverlongPromptHasThemToo) {
  folder_.Write("rows.jsonl", R"({"input": "111111111111111111111", "output": "1"})"
                              "\n"
                              R"({"input": "2", "output": "2"})");
  Start("grpo", {"grpo.adv_estimator.name=gdpo", "data.train.env_name=math_multi_reward",
                 "data.max_input_seq_length=32", "grpo.reward_scaling={enabled:true,target_min:-1}"});
  const Report report = Step();
  EXPECT_THAT(Trained().per_sample.at("reward/correctness"), ElementsAre(-1, -1, 1, -1));
  EXPECT_EQ(report.metrics.at("reward/integer"), 0);
  EXPECT_THAT(report.notice, HasSubstr("rows.jsonl:1"));

  WriteRows({"1", "2"});
  Start("grpo", {"data.train.env_name=math_multi_reward", "grpo.reward_scaling.enabled=true"});
  EXPECT_THAT(Step().notice, HasSubstr("A reward of 2 lies outside"));
}

TEST_F(RolloutAlgorithms, PpoWarmsUpItsCriticAndTicksEachModelOnceAnEpoch) {
  Start("ppo", {"ppo.ppo_epochs=2", "ppo.policy_training_start_step=1", "policy.optimizer.kwargs.lr=10",
                "value.optimizer.kwargs.lr=100", "value.train_global_batch_size=2",
                std::string("policy.scheduler=") + kRisingRate, std::string("value.scheduler=") + kRisingRate});

  const Metrics warm_up = Step(1).metrics;
  EXPECT_EQ(fake_.calls, "generate ");
  EXPECT_EQ(critic_.calls, "previous update update update update ");
  EXPECT_FALSE(warm_up.contains("loss"));
  EXPECT_EQ(warm_up.at("critic/loss"), 3.5);

  const Metrics metrics = Step(2).metrics;
  EXPECT_EQ(fake_.calls, "generate generate previous update update ");
  EXPECT_THAT(RatesOf(fake_), ElementsAre(DoubleEq(1), DoubleEq(2)));
  EXPECT_THAT(RatesOf(critic_), ::testing::Pointwise(DoubleEq(), {10, 10, 20, 20, 30, 30, 40, 40}));
  EXPECT_EQ(metrics.at("loss"), 2);
  EXPECT_EQ(fake_.updates[0].batch.per_token, fake_.updates[1].batch.per_token);
  EXPECT_EQ(fake_.updates[0].denominators.positive_tokens, 4);
}

TEST_F(RolloutAlgorithms, PpoOnRawRewardsHasNoCritic) {
  Start("ppo", {"ppo.ppo_epochs=1", "ppo.adv_estimator={name:raw_reward,normalize_advantages:false}",
                "ppo.reward_scaling.enabled=false"});
  EXPECT_FALSE(Step().metrics.contains("critic/loss"));
  EXPECT_EQ(fake_.calls, "generate update ");
  EXPECT_THAT(Trained().Slice(0, 2).per_token.at(column::kAdvantage), ElementsAre(1, 1, 0, 0, 0, 0));
}

TEST_F(RolloutAlgorithms, DistillationTrainsOnEveryResponseWithNoOtherPass) {
  Start("distillation", {});
  EXPECT_THAT(Step().summary, HasSubstr("loss 1.0000"));
  EXPECT_EQ(fake_.calls, "generate update ");
  EXPECT_THAT(Trained().per_sample.at(column::kSampleMask), Each(1));
}

TEST_F(RolloutAlgorithms, EvaluationScoresEveryPromptInOneSubmission) {
  WriteRows({"1", "999", "0"});
  Start("eval", {"eval.k_value=2", "eval.save_path=" + folder_.PathOf("saved")});
  const Report report = Validate();
  EXPECT_EQ(fake_.calls, "generate ");
  EXPECT_DOUBLE_EQ(report.metrics.at("pass@2"), ((2.0 / 3) + 1 + 0) / 3);
  EXPECT_THAT(report.summary, HasSubstr("pass@2 score=0.5556"));
  const Json samples = ReadJson(folder_.path() / "saved/evaluation_data.json");
  ASSERT_EQ(samples.size(), 9);
  EXPECT_EQ(samples[4]["reward"], 1);
  EXPECT_EQ(samples[4]["message_log"][1]["content"], "999");
  EXPECT_EQ(ReadJson(folder_.path() / "saved/config.json")["k_value"], 2);

  Start("eval", {"eval.k_value=2", "eval.metric='cons@k'", "eval.save_path=" + folder_.PathOf("saved")});
  EXPECT_NEAR(Validate().metrics.at("score"), ((2.0 / 3) + (1.0 / 3) + 0) / 3, 1e-9);
}

TEST_F(RolloutAlgorithms, EvaluationDoesNotSaveOverAModelsConfig) {
  EXPECT_THAT(Refusal([&] { Start("eval", {"eval.save_path=" + folder_.PathOf("model")}); }),
              HasSubstr("would be replaced"));
  EXPECT_THAT(Refusal([&] { Start("eval", {"eval.save_path=" + folder_.PathOf("rows.jsonl")}); }),
              HasSubstr("cannot make"));
}

}  // namespace
}  // namespace reins::testing
