// What GRPO, PPO, distillation and evaluation ask of the groups, step by step.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <future>
#include <nlohmann/json.hpp>
#include <set>

#include "algorithms/algorithm.h"
#include "algorithms/logs/sample_log.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/rollouts/rollout.h"
#include "base/error.h"
#include "base/files.h"
#include "base/pulse.h"
#include "tests/algorithms/fake_groups.h"
#include "tests/support/refusal.h"

namespace reins::testing {
namespace {

using ::testing::AllOf;
using ::testing::DoubleEq;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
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

struct AlteredGenerator final : GenerationGroup {
  explicit AlteredGenerator(FakeGroups& fake) : fake(fake) {}

  void Submit(const std::vector<GroupRequest>& requests) override { fake.Submit(requests); }
  void Continue(std::vector<NextTurn> turns) override { fake.Continue(std::move(turns)); }
  void Interrupt() override {}
  void UpdateWeights() override { fake.UpdateWeights(); }
  std::vector<GeneratedGroup> TakeFinished(Seconds patience) override {
    std::vector<GeneratedGroup> finished = fake.TakeFinished(patience);
    alter(finished);
    return finished;
  }

  FakeGroups& fake;
  std::function<void(std::vector<GeneratedGroup>&)> alter = [](std::vector<GeneratedGroup>& /*finished*/) {};
};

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
    algorithm_.reset();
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
    job_ = PrepareJob(ParseJobConfig(recipe.dump(), overrides),
                      [this](const std::string& line) { shown_ += line + "\n"; });
    auto data = std::make_shared<PromptData>(job_.DataAs<PromptData>());
    for (const auto& [name, environment] : stand_ins_) data->environments.at(name) = environment;
    job_.data = data;

    Groups groups = fake_.groups();
    groups.value = job_.config.value ? &critic_ : nullptr;
    groups.reward = &critic_;
    groups.generation = &generator_;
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
  std::map<std::string, std::shared_ptr<Environment>> stand_ins_;  // For the job's own, by name.
  std::string shown_;
  FakeGroups fake_;
  AlteredGenerator generator_{fake_};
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

TEST_F(RolloutAlgorithms, StepsThatTeachNothingGetOneWarningThatNamesTheCure) {
  const auto warnings = [&](const std::string& algorithm, const Overrides& overrides) {
    Start(algorithm, overrides);
    std::string all;
    for (int step = 1; step <= 4; ++step) all += Step(step).warning + "|";
    return all;
  };
  const auto once = [](const std::string& cure) {
    return ::testing::MatchesRegex("[|][|][^|]*" + cure + "[^|]*[|][|]");
  };
  WriteRows({"0", "0", "0", "0", "5", "0", "0", "0"});
  const std::string in_order = "data.shuffle=false";
  EXPECT_EQ(warnings("grpo", {in_order}), "||||");
  EXPECT_THAT(warnings("grpo", {"grpo.num_generations_per_prompt=1", "policy.train_global_batch_size=2"}),
              once("num_generations_per_prompt"));

  WriteRows(std::vector<std::string>(8, "0"));
  EXPECT_THAT(warnings("grpo", {}), once("reins grade"));
  EXPECT_THAT(warnings("ppo", {}), once("reins grade"));
  EXPECT_THAT(warnings("grpo", {"policy.generation.max_new_tokens=1"}), once("max_new_tokens"));
  EXPECT_EQ(warnings("distillation", {}), "||||");
}

// The watchdog takes a pulse for progress, so it would never name the generator.
TEST_F(RolloutAlgorithms, SamplesThatWaitForTheRewardModelGiveNoPulseWhileAGeneratorIsStuck) {
  std::vector<uint64_t> seen;
  generator_.alter = [&](std::vector<GeneratedGroup>& finished) {
    if (!seen.empty()) finished.clear();
    seen.push_back(pulses);
    if (seen.size() == 5) throw Error("given up");
  };
  Start("grpo", {"data.train.env_name=reward_model", "env.reward_model.model_name=" + folder_.PathOf("model"),
                 "env.reward_model.max_model_len=64",
                 "env.reward_model.hf_config_overrides={architectures:[LlamaForSequenceClassification],num_labels:1}"});
  EXPECT_THAT([&] { Step(); }, ThrowsMessage<Error>("given up"));
  EXPECT_EQ(seen.at(1), seen.at(4));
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

// Answers by a function, on the caller's thread.
class ScriptedEnvironment final : public Environment {
 public:
  void Step(Conversation conversation, Answer answer) override {
    const std::lock_guard lock(mutex_);
    asked.push_back(conversation);
    script(conversation, std::move(answer));
  }
  void Abandon(uint64_t conversation) override {
    const std::lock_guard lock(mutex_);
    abandoned.push_back(conversation);
  }
  bool MayContinue() const override { return true; }
  std::vector<std::string> StopStrings() const override { return {"first"}; }
  bool WantsTokens() const override { return true; }

  void AnswerWith(const std::function<Feedback(const Conversation&)>& judge) {
    script = [judge](const Conversation& conversation, const Answer& answer) { answer(judge(conversation)); };
  }

  std::function<void(const Conversation&, Answer)> script;
  std::vector<Conversation> asked;
  std::vector<uint64_t> abandoned;

 private:
  std::mutex mutex_;
};

Feedback Say(const std::string& text, float reward = 0) {
  return {.reward = reward, .observation = {.messages = {{"environment", text}}}, .terminated = false};
}

Tokens Ids(std::string_view text) {
  Tokens tokens = BytesOf(text);
  std::ranges::replace(tokens, '$', kEnd);
  return tokens;
}

// The model says "a" in the first response to a prompt and "bb" in the others, in every turn. Prompts have 20 tokens.
class Conversations : public RolloutAlgorithms {
 protected:
  Conversations() {
    stand_ins_["math"] = tool_;
    fake_.reply = [](const GroupRequest& /*request*/, int index) { return index == 0 ? "a" : "bb"; };
    tool_->AnswerWith([](const Conversation& conversation) {
      return conversation.turn == 0 ? Say("ok") : Feedback{.reward = conversation.AssistantText() == "aa" ? 1.0F : 0};
    });
  }

  const std::shared_ptr<ScriptedEnvironment> tool_ = std::make_shared<ScriptedEnvironment>();
};

TEST_F(Conversations, OnlyTheModelsTurnsAreTrainedOnAndTheirRewardsAddUp) {
  tool_->AnswerWith([](const Conversation& conversation) {
    if (conversation.turn == 1) return Feedback{.reward = 1, .reward_parts = {{"reward/x", 2}}};
    Feedback feedback = Say("ok", 0.25);
    feedback.reward_parts["reward/x"] = 1;
    return feedback;
  });
  Start("grpo", {"grpo.max_rollout_turns=5"});
  const Report report = Step();

  const Batch first = Trained().Slice(0, 1);
  const float drawn = FakeGroups::kGenerationLogProb;
  EXPECT_EQ(first.samples[0].tokens, Ids("a$oka$"));
  EXPECT_THAT(first.per_token.at(column::kTokenMask), ElementsAre(1, 1, 0, 0, 1, 1));
  EXPECT_THAT(first.per_token.at(column::kGenerationLogProb), ElementsAre(drawn, drawn, 0, 0, drawn, drawn));
  EXPECT_EQ(fake_.updates[0].denominators.tokens, 20);
  for (const auto& [name, value] : Metrics{{"reward", 1.25},
                                           {"reward/x", 3},
                                           {"total_turns", 8},
                                           {"max_turns_per_sample", 2},
                                           {"mean_gen_tokens_per_sample", 5},
                                           {"mean_env_tokens_per_sample", 2},
                                           {"mean_total_tokens_per_sample", 7},
                                           {"total_num_tokens", 108},
                                           {"natural_termination_rate", 1},
                                           {"max_turns_reached_rate", 0}}) {
    EXPECT_EQ(report.metrics.at(name), value) << name;
  }
  EXPECT_THAT(fake_.listening, IsEmpty());
  EXPECT_THAT(tool_->abandoned, IsEmpty());

  WriteSampleLog(*report.rollout, folder_.path() / "samples.jsonl", 1 << 20);
  const std::string log = ReadText(folder_.path() / "samples.jsonl");
  const Json line = Json::parse(log.substr(0, log.find('\n')));
  EXPECT_EQ(line["content"], Json::array({"<|begin|>user: 1\nassistant: ", "a", "ok", "a"}));
  EXPECT_EQ(line["messages"][2], Json({{"role", "environment"}, {"content", "ok"}}));
  EXPECT_EQ(line["turns"], 2);
}

TEST_F(Conversations, TheEnvironmentGetsItsStateBackAndSetsTheStopStrings) {
  std::vector<std::string> stops;
  fake_.reply = [&](const GroupRequest& request, int index) {
    if (request.id == 0 && index == 0) stops.push_back(request.stop_strings.at(0));
    return "a";
  };
  tool_->AnswerWith([](const Conversation& conversation) {
    Feedback feedback = Say("?");
    if (conversation.turn != 1) return feedback;
    feedback.state = std::make_shared<const Json>(conversation.id);
    feedback.stop_strings = {{"later"}};
    return feedback;
  });
  Start("grpo", {"grpo.max_rollout_turns=4"});
  Step();

  EXPECT_THAT(stops, ElementsAre("first", "first", "later", "later"));
  ASSERT_EQ(tool_->asked.size(), 16);
  for (const Conversation& asked : tool_->asked) {
    EXPECT_EQ(asked.state ? *asked.state : Json(), asked.turn < 2 ? Json() : Json(asked.id));
    EXPECT_EQ(std::ssize(asked.messages), 2 + (2 * asked.turn));
    EXPECT_EQ(asked.token_ids, Ids(std::string_view("a$?a$?a$?a$").substr(0, 2 + (3 * asked.turn))));
    EXPECT_EQ(asked.row->at("input"), asked.ground_truth);
  }
}

TEST_F(Conversations, DrawnIdsStayAsTheyAreThoughTheTokenizerWouldMergeThemOrLacksThem) {
  constexpr TokenId kMerged = 258;
  constexpr TokenId kPadding = 263;  // The output layer is wider than the tokenizer.
  Json tokenizer = ReadJson(folder_.path() / "model/tokenizer.json");
  tokenizer["model"]["vocab"].update({{"<|end|>", kEnd}, {"<|begin|>", kBegin}, {"ab", kMerged}});
  tokenizer["model"]["merges"] = {"a b"};
  folder_.Write("model/tokenizer.json", tokenizer.dump());
  generator_.alter = [&](std::vector<GeneratedGroup>& finished) {
    for (GeneratedGroup& group : finished) {
      group.responses.at(0).tokens = {'a', 'b', kPadding, kEnd};
      group.responses.at(0).log_probs.resize(4);
    }
  };
  tool_->AnswerWith(
      [](const Conversation& conversation) { return conversation.turn == 1 ? Feedback{} : Say("ab", 0); });
  Start("grpo", {"grpo.max_rollout_turns=2"});
  const Report report = Step();

  EXPECT_THAT(Trained().samples[0].tokens, ElementsAre('a', 'b', kPadding, kEnd, kMerged, 'a', 'b', kPadding, kEnd));
  EXPECT_EQ(report.rollout->replies[0].text, "abab");
}

TEST_F(Conversations, TheTemplateWritesMessagesAndExactlyOneNewlineFollowsTheModelsEndOfTurn) {
  tool_->AnswerWith([](const Conversation& /*conversation*/) {
    return Feedback{.observation = {.raw = false, .messages = {{"tool", "7"}}}, .terminated = false};
  });
  const std::string chat_ml =
      "policy.tokenizer.chat_template=" +
      folder_
          .Write("chat.jinja",
                 "{% for m in messages %}{{ m.role[0] + ':' + m.content + '<|end|>\\n' }}{% endfor %}"
                 "{% if add_generation_prompt %}a:{% endif %}")
          .string();
  Start("grpo", {"grpo.max_rollout_turns=2", chat_ml, "policy.generation.max_new_tokens=2"});
  Step();
  EXPECT_EQ(Trained().samples[0].tokens, Ids("a$\nt:7$\na:a$"));
  EXPECT_EQ(Trained().samples[1].tokens, Ids("bb$\nt:7$\na:bb"));  // Cut off, so the template closes it.
  EXPECT_THAT(Trained().Slice(1, 2).per_token.at(column::kTokenMask),
              ElementsAre(1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1));
}

TEST_F(Conversations, TheTurnLimitIsNoTruncationAndTheEnvironmentIsTold) {
  tool_->AnswerWith([](const Conversation& /*conversation*/) { return Say("ok", 1); });
  Start("grpo", {"grpo.max_rollout_turns=3"});
  const Metrics metrics = Step().metrics;
  EXPECT_EQ(Trained().samples[0].tokens, Ids("a$oka$oka$"));
  EXPECT_EQ(std::tuple(metrics.at("reward"), metrics.at("max_turns_reached_rate"), metrics.at("truncation_rate")),
            std::tuple(3, 1, 0));
  EXPECT_THAT(tool_->abandoned, ::testing::UnorderedElementsAre(0, 1, 2, 3));
  EXPECT_THAT(fake_.listening, IsEmpty());
  EXPECT_EQ(shown_, "");

  Start("grpo", {});
  Step();
  EXPECT_FALSE(fake_.submitted.back().at(0).converses);
  EXPECT_THAT(shown_, HasSubstr("grpo.max_rollout_turns is 1"));
}

TEST_F(Conversations, NoSamplePassesTheLengthLimitOrEndsWithAnObservation) {
  for (int limit = 21; limit < 36; ++limit) {
    tool_->AnswerWith([](const Conversation& /*conversation*/) { return Say("ok"); });
    Start("grpo", {"grpo.max_rollout_turns=99", "policy.max_total_sequence_length=" + std::to_string(limit)});
    EXPECT_EQ(Step().metrics.at("truncation_rate"), 1);
    Tokens expected = Ids(std::string_view("a$oka$oka$oka$oka$").substr(0, limit - 20));
    while (expected.back() == 'o' || expected.back() == 'k') expected.pop_back();
    EXPECT_EQ(Trained().samples[0].tokens, expected) << limit;
    EXPECT_THAT(fake_.listening, IsEmpty());
  }
}

TEST_F(Conversations, NoneWaitsForAnother) {
  // The first is answered only once all the others have had their last turn.
  Environment::Answer held;
  int ended = 0;
  tool_->script = [&](const Conversation& conversation, const Environment::Answer& answer) {
    if (conversation.id == 0 && conversation.turn == 0) {
      held = answer;
    } else {
      answer(conversation.turn == 4 ? Feedback{} : Say("ok"));
      ended += conversation.turn == 4 ? 1 : 0;
    }
    if (ended == 3 && held) std::exchange(held, nullptr)(Say("ok"));
  };
  fake_.pick = [](size_t /*waiting*/) { return 0; };
  Start("grpo", {"grpo.max_rollout_turns=9"});
  EXPECT_EQ(Step().metrics.at("total_turns"), 20);
}

TEST_F(Conversations, ThoseOfALaterStepGoOnWhileThisOneTrains) {
  std::vector<Environment::Answer> held;
  std::promise<void> all_held;
  std::promise<void> all_ended;
  int ended = 0;
  tool_->script = [&](const Conversation& conversation, const Environment::Answer& answer) {
    if (conversation.id >= 4 && conversation.turn == 0) {
      held.push_back(answer);
      if (held.size() == 4) all_held.set_value();
      return;
    }
    answer(conversation.turn == 2 ? Feedback{} : Say("ok"));
    if (conversation.turn == 2 && ++ended == 8) all_ended.set_value();
  };
  fake_.pick = [](size_t /*waiting*/) { return 0; };
  fake_.after_update = [&] {
    all_held.get_future().wait();
    for (const Environment::Answer& answer : held) answer(Say("ok"));
    all_ended.get_future().wait();
  };
  Start("grpo", {"grpo.max_rollout_turns=3", "grpo.async_grpo.enabled=true",
                 "loss_fn.use_importance_sampling_correction=true"});
  Step(1);
  fake_.after_update = [] {};
  const Metrics metrics = Step(2).metrics;
  EXPECT_EQ(std::pair(metrics.at("total_turns"), metrics.at("avg_trajectory_age")), std::pair(12.0, 1.0));
}

TEST_F(Conversations, PpoDistillationAndEvaluationTakeTurnsToo) {
  Start("ppo", {"ppo={max_rollout_turns:2,ppo_epochs:1,reward_scaling:{enabled:false}}",
                "ppo.adv_estimator={gae_lambda:1,gae_gamma:0.5,normalize_advantages:false}"});
  Step();
  EXPECT_THAT(Trained().Slice(0, 1).per_token.at(column::kReturn), ElementsAre(0.125, 0.25, 0, 0, 0.5, 1));

  Start("distillation", {"distillation.max_rollout_turns=2"});
  Step();
  EXPECT_THAT(Trained().Slice(0, 1).per_token.at(column::kTokenMask), ElementsAre(1, 1, 0, 0, 1, 1));

  Start("eval", {"eval.max_rollout_turns=2", "eval.save_path=" + folder_.PathOf("saved")});
  EXPECT_DOUBLE_EQ(Validate().metrics.at("score"), 1.0 / 3);
  EXPECT_EQ(ReadJson(folder_.path() / "saved/evaluation_data.json")[0]["message_log"].size(), 4);
}

TEST_F(Conversations, AFailureIsMaskedCountedShownAndLeftOutOfTheBaseline) {
  tool_->AnswerWith([](const Conversation& conversation) {
    if (conversation.turn == 0) return Say("ok", 5);
    if (conversation.id == 2) return Feedback{.failure = "it crashed"};
    return Feedback{.reward = static_cast<float>(conversation.id % 3)};
  });
  Start("grpo", {"grpo={max_rollout_turns:2,num_generations_per_prompt:3,normalize_rewards:false}",
                 "policy.train_global_batch_size=6"});
  const Metrics metrics = Step().metrics;

  EXPECT_THAT(Trained().per_sample.at(column::kSampleMask), ElementsAre(1, 1, 0, 1, 1, 1));
  std::vector<float> advantages(6);
  for (size_t i = 0; i < 6; ++i) advantages[i] = Trained().Slice(i, i + 1).per_token.at(column::kAdvantage)[0];
  EXPECT_THAT(advantages, ElementsAre(-1, 1, 0, -1.5, 0, 1.5));
  EXPECT_DOUBLE_EQ(metrics.at("reward"), 5.8);
  EXPECT_EQ(metrics.at("num_environment_failures"), 1);
  EXPECT_THAT(shown_, AllOf(HasSubstr("env.math failed on 1 of 6"), HasSubstr("rows.jsonl:1: it crashed")));
  EXPECT_THAT(fake_.listening, IsEmpty());
}

TEST_F(Conversations, AFailureDoesNotMakeAGroupsRewardsDiffer) {
  tool_->AnswerWith([](const Conversation& conversation) {
    return conversation.id == 0 ? Feedback{.failure = "NaN"} : Feedback{.reward = conversation.id == 2 ? 0 : 1.0F};
  });
  Start("grpo", {"grpo={use_dynamic_sampling:true,num_prompts_per_step:1}", "policy.train_global_batch_size=2"});
  EXPECT_EQ(Step().rollout->prompts.at(0).row->ground_truth, "2");
}

TEST_F(Conversations, ARewardThatKeepsFailingStopsTheJobWithoutWaitingForTheRest) {
  tool_->script = [](const Conversation& conversation, const Environment::Answer& answer) {
    if (conversation.id > 0) answer({.failure = "no such column"});
  };
  Start("grpo", {});
  EXPECT_THAT([&] { Step(); },
              ThrowsMessage<Error>(AllOf(HasSubstr("env.math keeps failing: on 3 of 4"), HasSubstr("no such column"),
                                         HasSubstr("grpo.max_environment_failure_rate"))));
  EXPECT_THAT(fake_.updates, IsEmpty());
}

TEST_F(Conversations, EachRowHasItsOwnEnvironmentAndARareOneCannotFailUnnoticed) {
  const auto set = [&](const std::string& name, const std::string& rows, const char* environment) {
    folder_.Write(name, rows);
    return "{dataset_name:ResponseDataset,env_name:" + (environment + (",data_path:" + folder_.PathOf(name))) + "}";
  };
  const std::string row = "{\"input\": \"a\", \"output\": \"a\"}\n";
  const std::string rare = set("rare.jsonl", row, "math");
  const std::string usual = set("usual.jsonl", row + row + row, "code_jaccard");
  const std::string both = rare + "," + usual;
  const std::string sets = both + "," + both + "," + both;
  tool_->AnswerWith([](const Conversation& /*conversation*/) { return Feedback{.failure = "down"}; });
  Start("grpo", {"data.train=[" + sets + "]", "grpo.num_prompts_per_step=4", "policy.train_global_batch_size=8"});

  const Metrics metrics = Step(1).metrics;
  EXPECT_EQ(tool_->asked.size(), 2);
  EXPECT_EQ(metrics.at("env/code_jaccard/reward"), 0.5);
  Step(2);
  EXPECT_THAT([&] { Step(3); }, ThrowsMessage<Error>(HasSubstr("env.math keeps failing: on 6 of 6")));
}

TEST_F(Conversations, GdpoRefusesARewardThatHasNoParts) {
  stand_ins_ = {{"math_multi_reward", tool_}};
  tool_->AnswerWith([](const Conversation& /*conversation*/) { return Feedback{.reward = 1}; });
  Start("grpo", {"grpo.adv_estimator.name=gdpo", "data.train.env_name=math_multi_reward"});
  EXPECT_THAT(Refusal([&] { Step(); }), HasSubstr("gdpo needs a reward with named parts"));
}

}  // namespace
}  // namespace reins::testing
