// What differs from one algorithm's recipe to another's, and checkpointing and LoRA, which all share.

#include <absl/strings/str_cat.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck/gtest.h>

#include "spec/adapters.h"
#include "spec/config/data_source.h"
#include "spec/config/job_layout.h"
#include "spec/config/key_table.h"
#include "spec/step_time.h"
#include "tests/spec/config/support.h"
#include "tests/support/refusal.h"

namespace reins {
namespace {

using ::testing::AllOf;
using testing::AloneSettings;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::Optional;
using ::testing::VariantWith;

using Overrides = std::vector<std::string>;

auto None() { return ::testing::Eq(std::nullopt); }

constexpr std::array kAlgorithms{"grpo", "ppo", "sft", "dpo", "rm", "distillation", "eval"};

std::string ShortestRecipe(const std::string& algorithm) {
  if (algorithm == "eval") return "{eval: {}, generation: {model_name: m}, data: {dataset_name: rows.jsonl}}";
  const bool pairs = algorithm == "dpo" || algorithm == "rm";
  return absl::StrCat("{", algorithm, ": {}, policy: {model_name: m}, ",
                      algorithm == "distillation" ? "teacher: {model_name: t}, " : "",
                      "data: {train: {data_path: rows, dataset_name: ", pairs ? "PreferenceDataset" : "gsm8k", "}}}");
}

JobConfig Job(const std::string& algorithm, const Overrides& overrides = {}) {
  return ParseJobConfig(ShortestRecipe(algorithm), overrides);
}

std::string ErrorOf(const std::string& algorithm, const Overrides& overrides) {
  return testing::Refusal([&] { Job(algorithm, overrides); });
}

TEST(Algorithms, TheShortestRecipeResolvesToItself) {
  for (const std::string algorithm : kAlgorithms) {
    const JobConfig job = Job(algorithm);
    EXPECT_EQ(AlgorithmName(job.algorithm), algorithm);
    EXPECT_THAT(job.keys_without_effect, IsEmpty());
    const JobConfig again = ParseJobConfig(job.resolved_yaml);
    EXPECT_EQ(again.resolved_json, job.resolved_json);
    EXPECT_THAT(again.keys_without_effect, IsEmpty()) << algorithm;
  }
}

TEST(Algorithms, EachTellsTheEngineWhatItNeeds) {
  const auto needs = [](const char* algorithm, const Overrides& overrides = {}) {
    const EngineSettings engine = AloneSettings(Job(algorithm, overrides));
    return absl::StrCat(engine.max_concurrent_samples, engine.generates ? " generation" : "",
                        engine.policy ? " policy" : "", engine.with_reference ? " reference" : "",
                        engine.value ? " value" : "", engine.teacher_temperature ? " teacher" : "");
  };
  EXPECT_EQ(needs("grpo"), "512 generation policy reference");
  EXPECT_EQ(needs("grpo", {"grpo={use_dynamic_sampling:true,batch_multiplier:1.5}"}),
            "768 generation policy reference");
  EXPECT_EQ(needs("ppo"), "512 generation policy value");
  EXPECT_EQ(needs("ppo", {"ppo.adv_estimator.name=raw_reward"}), "512 generation policy");
  EXPECT_EQ(needs("sft"), "32 policy");
  EXPECT_EQ(needs("dpo"), "256 policy reference");
  EXPECT_EQ(needs("rm"), "256 policy");
  EXPECT_EQ(needs("distillation"), "128 generation policy teacher");
  EXPECT_EQ(needs("eval", {"generation.num_prompts_per_step=7"}), "7 generation");
}

TEST(Algorithms, EveryKeyIsRefusedOrListedAsItsRuleSays) {
  for (const std::string algorithm : kAlgorithms) {
    const JobConfig plain = Job(algorithm);
    const std::string generation = plain.Trains() ? "policy.generation" : "generation";
    for (const config::KeyRule& rule : config::KeyRules(plain)) {
      const std::string& key = rule.key;
      const auto has = [&](const char* part) { return key.find(part) != std::string::npos; };
      if (rule.key_class == config::KeyClass::kObeyed || key.ends_with(".backend") || key == "bench") continue;
      Overrides overrides = {key + "=77"};
      const std::string model = has("env.reward_model.") ? "env.reward_model" : key.substr(0, key.find('.'));
      if (has("megatron_cfg")) overrides.push_back(model + ".megatron_cfg.enabled=true");
      if (has("sglang_cfg")) overrides.push_back(generation + ".backend=sglang");
      if (has("trtllm_cfg")) overrides.push_back(generation + ".backend=trtllm");
      if (has("mcore_generation")) overrides.push_back(generation + ".backend=megatron");
      if (has("data.validation."))
        overrides.emplace_back("data.validation={dataset_name:${..train.dataset_name},data_path:v}");

      if (const std::string error = ErrorOf(algorithm, overrides); !error.empty()) {
        EXPECT_EQ(rule.key_class, config::KeyClass::kRefused) << error;
        EXPECT_THAT(error, AllOf(HasSubstr(key), HasSubstr(rule.reason)));
        continue;
      }
      // A refused key passes only inside a section that the job does not use.
      EXPECT_THAT(
          Job(algorithm, overrides).keys_without_effect, Contains(::testing::Truly([&](const std::string& idle) {
            return key.starts_with(idle + ".") || (key == idle && rule.key_class == config::KeyClass::kNoEffect);
          })))
          << algorithm << " " << key;
    }
  }
}

struct Rejection {
  const char* algorithm;
  Overrides overrides;
  const char* advice;
};

TEST(Algorithms, RejectCombinationsThatCannotWork) {
  const std::string gspo = "loss_fn={sequence_level_importance_ratios:true,token_level_loss:false}";
  const std::string corrected =
      "loss_fn={use_importance_sampling_correction:true,truncated_importance_sampling_ratio:2}";
  const std::string type = "loss_fn.truncated_importance_sampling_type=";
  const std::string least = "loss_fn.truncated_importance_sampling_ratio_min=";
  const std::string cispo = "loss_fn.use_cispo=true";
  const std::string gdpo = "grpo.adv_estimator.name=gdpo";
  const std::string lora = "policy.dtensor_cfg.lora_cfg.enabled=true";
  const std::vector<Rejection> cases = {
      {"grpo", {"ppo.seed=1"}, "both grpo and ppo"},
      {"grpo", {"value.model_name=m"}, "belongs to ppo"},
      {"grpo", {"loss_fn.sequence_level_importance_ratios=true"}, "token_level_loss=false"},
      {"grpo", {cispo, "loss_fn.disable_ppo_ratio=true"}, "disable_ppo_ratio=false"},
      {"grpo", {cispo, "loss_fn.force_on_policy_ratio=true"}, "force_on_policy_ratio=false"},
      {"grpo", {cispo, gspo}, "sequence_level_importance_ratios=false"},
      {"grpo", {cispo, "loss_fn.token_level_loss=false"}, "token_level_loss=true"},
      {"ppo", {cispo}, "ratio_clip_c=null"},
      {"grpo", {corrected, type + "cap"}, "tis, icepop, seq-mask-tis"},
      {"grpo", {type + "tis"}, "use_importance_sampling_correction=true"},
      {"grpo", {corrected, type + "tis", "loss_fn.truncated_importance_sampling_ratio=null"}, "upper bound"},
      {"grpo", {corrected, type + "tis", "loss_fn.truncated_importance_sampling_ratio=0"}, "above 0"},
      {"grpo", {corrected, type + "tis", least + "3"}, "cannot be above"},
      {"grpo", {corrected}, "set loss_fn.truncated_importance_sampling_type"},
      {"grpo", {corrected, type + "icepop"}, "lower bound"},
      {"grpo", {corrected, type + "seq-mask-tis"}, "lower bound"},
      {"grpo", {corrected, type + "seq-mask-tis", least + "1", gspo}, "sequence_level_importance_ratios=false"},
      {"grpo", {"loss_fn.use_kl_in_reward=true"}, "gae and reinforce_plus_plus"},
      {"grpo",
       {"loss_fn={use_kl_in_reward:true,force_on_policy_ratio:true}", "grpo.adv_estimator.name=reinforce_plus_plus"},
       "force_on_policy_ratio skips"},
      {"grpo", {"grpo={use_dynamic_sampling:true,num_generations_per_prompt:1}"}, "2 or more"},
      {"grpo", {"grpo={use_dynamic_sampling:true,batch_multiplier:0.05}"}, "never fill"},
      {"grpo", {"grpo.reward_scaling={enabled:true,source_max:0}"}, "above source_min"},
      {"grpo", {"grpo.reward_shaping={enabled:true,overlong_buffer_length:null}"}, "overlong_buffer_length is null"},
      {"grpo", {"grpo.reward_shaping={enabled:true,overlong_buffer_penalty:-1}"}, "0 or more"},
      {"grpo", {"grpo.reward_shaping={enabled:true,stop_properly_penalty_coef:2}"}, "from 0 to 1"},
      {"grpo", {gdpo}, "math_multi_reward"},
      {"grpo", {gdpo, "data.default.env_name=math_multi_reward", "grpo.adv_estimator.reward_weights=[1,2]"}, "three"},
      {"grpo", {"data.train.dataset_name=openai_format"}, "grpo takes ResponseDataset"},
      {"grpo", {"checkpointing={enabled:false,checkpoint_must_save_by:'00:01:00:00'}"}, "nothing saved"},
      {"grpo", {"checkpointing.checkpoint_must_save_by=01:00:00"}, "days, hours"},
      {"grpo", {"checkpointing.checkpoint_must_save_by=0:0:-1:0"}, "days, hours"},
      {"grpo", {"checkpointing.checkpoint_must_save_by=3600"}, "in quotes"},
      {"grpo", {"checkpointing.metric_name=val_reward"}, "train:<metric> or val:<metric>"},
      {"grpo", {"checkpointing.save_period=0"}, "1 or more"},
      {"ppo", {"ppo.val_at_end=true"}, "no validation data"},
      {"ppo", {"ppo.adv_estimator.name=grpo"}, "gae, raw_reward"},
      {"ppo", {"ppo={policy_training_start_step:2,adv_estimator:{name:raw_reward}}"}, "no critic"},
      {"ppo", {"ppo.skip_reference_policy_logprobs_calculation=true", "loss_fn.reference_policy_kl_penalty=1"}, "=0"},
      {"ppo", {"value.train_global_batch_size=5"}, "value.train_global_batch_size=512"},
      {"ppo", {"value.precision=float32"}, "same as policy.precision"},
      {"ppo", {"value_loss_fn.clip=1"}, "unknown key"},
      {"sft", {"sft.val_period=1"}, "sft.val_period=0"},
      {"sft", {"sft.max_num_steps=-1"}, "1 or more"},
      {"sft", {"sft.num_prompts_per_step=1"}, "unknown key"},
      {"sft", {lora, "policy.dtensor_cfg.lora_cfg.target_modules=[q_proj,vproj]"}, "target_modules.1"},
      {"sft", {lora, "policy.dtensor_cfg.lora_cfg.target_modules=['(q|v)_proj']"}, "regular expressions"},
      {"sft", {lora, "policy.dtensor_cfg.lora_cfg={target_modules:[q_proj],match_all_linear:true}"}, "overrule"},
      {"sft", {lora, "policy.dtensor_cfg.lora_cfg.dropout=1"}, "below 1"},
      {"dpo", {"dpo.val_period=1"}, "dpo.val_period=0"},
      {"dpo", {"data.train.dataset_name=gsm8k"}, "dpo takes BinaryPreferenceDataset"},
      {"dpo", {"data.val_data_paths={a/b:rows}"}, "metric names"},
      {"rm", {"rm.val_period=1"}, "rm.val_period=0"},
      {"distillation", {"~teacher"}, "teacher.model_name is not set"},
      {"distillation", {"distillation.topk_logits_k=0"}, "from 1"},
      {"distillation", {"loss_fn.mixed_kl_weight=2"}, "from 0 to 1"},
      {"eval", {"eval.k_value=2"}, "cannot be above"},
      {"eval", {"eval.num_tests_per_prompt=2"}, "greedy"},
      {"eval", {"eval.num_tests_per_prompt=2", "generation={temperature:1,top_k:1}"}, "greedy"},
      {"eval", {"data.data_path=other.jsonl"}, "ResponseDataset"},
  };
  for (const auto& [algorithm, overrides, advice] : cases) {
    EXPECT_THAT(ErrorOf(algorithm, overrides), HasSubstr(advice)) << overrides.back();
  }
}

TEST(Algorithms, DapoShapesScalesAndFilters) {
  const JobConfig job = Job("grpo", {"grpo={use_dynamic_sampling:true,batch_multiplier:1.55,overlong_filtering:true}",
                                     "grpo.reward_scaling={enabled:true,target_min:-1}",
                                     "grpo.reward_shaping={enabled:true,overlong_buffer_length:9}"});
  EXPECT_THAT(job.rollout, FieldsAre(32, 16, 1, 0.5, Optional(FieldsAre(0, 1, -1, 1)), Optional(FieldsAre(512, 9, 1)),
                                     None(), Optional(FieldsAre(49, 10)), true, None(), None()));
  EXPECT_THAT(Job("grpo", {"grpo.batch_multiplier=2"}).keys_without_effect, ElementsAre("grpo.batch_multiplier"));
  const JobConfig stopping =
      Job("grpo", {"grpo.reward_shaping={enabled:true,stop_properly_penalty_coef:0,overlong_buffer_length:9}"});
  EXPECT_EQ(stopping.rollout.stop_properly_penalty_coef, 0);
  EXPECT_THAT(stopping.keys_without_effect, ElementsAre("grpo.reward_shaping.overlong_buffer_length"));
}

TEST(Algorithms, KlInTheRewardLeavesTheLossAndKeepsTheReference) {
  const JobConfig job =
      Job("ppo", {"loss_fn={use_kl_in_reward:true,reference_policy_kl_penalty:0.5,kl_input_clamp_value:3}",
                  "ppo.adv_estimator={gae_lambda:0.5,gae_lambda_value:1,gae_gamma:0.9}"});
  EXPECT_THAT(job.advantages.reward_kl, Optional(FieldsAre(0.5, KlEstimator::kK3, 3.0, 10.0)));
  EXPECT_EQ(std::get<PolicyLossSettings>(job.policy.training.loss).kl_penalty, 0);
  EXPECT_TRUE(job.NeedsReference());
  EXPECT_THAT(job.advantages.gae, FieldsAre(0.9, 1, 0.5, 0));
}

TEST(Algorithms, TheCriticFollowsThePolicyUnlessItIsAnotherModel) {
  const std::string policy =
      "policy={tokenizer:{name:words},hf_config_overrides:{rope_theta:5},train_global_batch_size:8}";
  const auto critic = [&](const std::string& change) {
    return Job("ppo", {policy, change}).value.value_or(TrainedModelConfig());
  };
  const TrainedModelConfig same = critic("value_loss_fn={scale:2,cliprange:0}");
  EXPECT_EQ(same.tokenizer.name, "words");
  EXPECT_EQ(same.hf_config_overrides, R"({"rope_theta":5})");
  EXPECT_EQ(same.train_global_batch_size, 8);
  EXPECT_THAT(same.training.loss, VariantWith<ValueLossSettings>(FieldsAre(2, None())));

  const TrainedModelConfig other = critic("value={model_name:v,megatron_cfg:{enabled:true,optimizer:{lr:3}}}");
  EXPECT_EQ(other.tokenizer.name, "v");
  EXPECT_EQ(other.hf_config_overrides, "{}");
  EXPECT_EQ(other.schedule.base.learning_rate, 3);
  EXPECT_FALSE(other.training.optimizer.decay_vectors);
}

TEST(Algorithms, SupervisedJobsUseRawLogitsAndCountValidationInBatches) {
  const Overrides overrides = {"policy.generation.temperature=0.5", "data.train.split_validation_size=9",
                               "sft={val_batches:3,val_global_batch_size:5,only_unmask_final:true}"};
  const JobConfig job = Job("sft", overrides);
  EXPECT_EQ(AloneSettings(job).sampling.temperature, 1);
  EXPECT_THAT(job.keys_without_effect, ElementsAre("policy.generation"));
  EXPECT_EQ(job.loop.validation.max_samples, 15);
  EXPECT_TRUE(job.data.only_unmask_final);
  EXPECT_EQ(Job("sft", {overrides[1], "sft.val_batches=0"}).loop.validation.max_samples, std::nullopt);
  EXPECT_THAT(Job("sft", {"sft.val_at_start=true"}).keys_without_effect, ElementsAre("sft.val_at_start"));
}

TEST(Algorithms, MegatronsScheduleRunsTwiceAsFastInDpo) {
  const Overrides overrides = {"policy.megatron_cfg={enabled:true,optimizer:{lr:1}}",
                               "policy.megatron_cfg.scheduler={lr_warmup_iters:4,lr_decay_style:linear}"};
  const Schedule dpo = Job("dpo", overrides).policy.schedule;
  EXPECT_DOUBLE_EQ(RatesAt(dpo, 1, 10).learning_rate, 0.5);
  EXPECT_DOUBLE_EQ(RatesAt(dpo, 6, 10).learning_rate, 0.5);
  EXPECT_DOUBLE_EQ(RatesAt(Job("sft", overrides).policy.schedule, 1, 10).learning_rate, 0.25);
}

TEST(Algorithms, DistillationWeighsItsTwoDirections) {
  const auto loss = [](const char* change) { return Job("distillation", {change}).policy.training.loss; };
  EXPECT_THAT(loss("loss_fn.kl_type=forward"), VariantWith<DistillationLossSettings>(FieldsAre(64, 1, false)));
  EXPECT_THAT(loss("loss_fn.kl_type=reverse"), VariantWith<DistillationLossSettings>(FieldsAre(64, 0, false)));
  EXPECT_THAT(loss("loss_fn.mixed_kl_weight=0.25"), VariantWith<DistillationLossSettings>(FieldsAre(64, 0.25, false)));
  const std::string cold = "policy.generation.temperature=0.5";
  EXPECT_EQ(AloneSettings(Job("distillation", {cold})).teacher_temperature, 0.5);
  EXPECT_EQ(AloneSettings(Job("distillation", {cold, "teacher.generation.temperature=2"})).teacher_temperature, 2);
}

TEST(Algorithms, AnEvaluationIsOneValidationOfThePolicy) {
  const JobConfig job = Job("eval", {"eval={metric:cons@k,num_tests_per_prompt:4,k_value:3,seed:7}",
                                     "generation={temperature:0.5,vllm_cfg:{max_model_len:99,precision:float32}}",
                                     "data={problem_key:Q,solution_key:A}", "tokenizer.chat_template=null"});
  EXPECT_THAT(job.eval, FieldsAre(EvalMetric::kConsAtK, 3, None()));
  EXPECT_THAT(job.loop, FieldsAre(1, 0, 7, FieldsAre(0, -1, true, false, None(), 1024, 4, None())));
  EXPECT_EQ(job.policy.generation.validation_sampling.temperature, 0.5);
  EXPECT_EQ(job.policy.max_total_sequence_length, 99);
  EXPECT_EQ(job.policy.precision, Precision::kFloat32);
  EXPECT_EQ(job.policy.tokenizer.chat_template_source, ChatTemplateSource::kNone);
  ASSERT_EQ(job.data.validation.size(), 1);
  EXPECT_EQ(job.data.validation[0].source->locations[0], "rows.jsonl");
  EXPECT_EQ(job.data.validation[0].input_key, "Q");
  EXPECT_EQ(job.data.validation[0].output_key, "A");
  EXPECT_FALSE(job.checkpointing.enabled);
}

TEST(Checkpointing, AMetricHasTheNameThatItIsLoggedUnder) {
  const auto metric = [](const char* algorithm, const Overrides& overrides) {
    return Job(algorithm, overrides).checkpointing.metric;
  };
  const std::string split = "data.train.split_validation_size=4";
  const std::string sets = "data.val_data_paths={chat:a,chat_v1.5:b}";
  EXPECT_FALSE(metric("grpo", {}));
  EXPECT_THAT(metric("grpo", {split}), Optional(FieldsAre("val:accuracy", "validation/accuracy", true, true)));
  EXPECT_THAT(metric("sft", {split}), Optional(FieldsAre("val:val_loss", "validation/val_loss", true, false)));
  EXPECT_THAT(metric("ppo", {"checkpointing.metric_name=train:critic/loss"}),
              Optional(FieldsAre("train:critic/loss", "train/critic/loss", false, false)));
  EXPECT_THAT(metric("rm", {split, sets}),
              Optional(FieldsAre("val:validation-default_loss", "validation-default/loss", true, false)));
  EXPECT_THAT(metric("rm", {sets}),
              Optional(FieldsAre("val:validation-chat_loss", "validation-chat/loss", true, false)));
  EXPECT_THAT(metric("dpo", {sets, "checkpointing.metric_name=val:validation-chat_v1.5_sft_loss"}),
              Optional(FieldsAre(::testing::_, "validation-chat_v1.5/sft_loss", true, false)));
}

RC_GTEST_PROP(Checkpointing, ADeadlineIsDaysHoursMinutesAndSeconds, (uint8_t days, uint8_t hours, uint16_t minutes)) {
  const JobConfig job = Job("sft", {absl::StrCat("checkpointing.checkpoint_must_save_by=", days + 0, ":",
                                                 absl::Dec(hours, absl::kZeroPad2), ":", minutes, ":09")});
  RC_ASSERT(job.checkpointing.must_save_by_seconds.value_or(-1) == (((days * 24L) + hours) * 60 + minutes) * 60 + 9);
}

// Of a few modules, those that the section's keys adapt.
std::string Adapted(const std::string& section, const std::string& keys) {
  const std::string megatron = section.starts_with("megatron") ? "true" : "false";
  const JobConfig job = Job("sft", {"policy.megatron_cfg.enabled=" + megatron, "policy." + section + ".enabled=true",
                                    "policy." + section + "={" + keys + "}"});
  std::string adapted;
  for (const auto& [letter, module] : {std::pair{'q', "model.layers.0.self_attn.q_proj"},
                                       {'k', "model.layers.1.self_attn.k_proj"},
                                       {'d', "model.layers.1.mlp.down_proj"},
                                       {'h', "lm_head"}}) {
    if (job.policy.training.lora && AdaptsModule(*job.policy.training.lora, module)) adapted += letter;
  }
  return adapted;
}

TEST(Lora, ChoosesModulesAsEachBackendDoes) {
  const std::string dtensor = "dtensor_cfg.lora_cfg";
  EXPECT_EQ(Adapted(dtensor, ""), "qkd");
  EXPECT_EQ(Adapted(dtensor, "match_all_linear:false,target_modules:[]"), "qkd");
  EXPECT_EQ(Adapted(dtensor, "match_all_linear:true,target_modules:[]"), "qkdh");
  EXPECT_EQ(Adapted(dtensor, "target_modules:[q_proj,'.*mlp.*']"), "qd");
  EXPECT_EQ(Adapted(dtensor, "target_modules:'*_proj'"), "qkd");
  EXPECT_EQ(Adapted(dtensor, "exclude_modules:['*.self_attn.*']"), "dh");

  const std::string megatron = "megatron_cfg.peft";
  EXPECT_EQ(Adapted(megatron, ""), "qkd");
  EXPECT_EQ(Adapted(megatron, "target_modules:[]"), "qkdh");
  EXPECT_EQ(Adapted(megatron, "target_modules:[],exclude_modules:[output_layer]"), "qkd");
  EXPECT_EQ(Adapted(megatron, "target_modules:['decoder.layers.1.self_attention.linear_qkv',linear_fc2]"), "kd");
}

TEST(Lora, ReachesTheEngineForEachModel) {
  const EngineSettings engine = AloneSettings(
      Job("ppo", {"value.dtensor_cfg.lora_cfg={enabled:true,dim:4,alpha:2,dropout:0.5,dropout_position:pre}",
                  "value.dtensor_cfg.lora_cfg.lora_A_init=uniform"}));
  EXPECT_FALSE(engine.policy.value_or(TrainingSettings()).lora);
  EXPECT_THAT(engine.value.value_or(TrainingSettings()).lora,
              Optional(FieldsAre(4, 2, 0.5, true, LoraInit::kUniform, IsEmpty(), IsEmpty())));
}

TEST(StepTime, CountsEveryModelsPasses) {
  const ModelShape shape{
      .vocab = 999, .width = 64, .mlp_width = 99, .layers = 2, .heads = 2, .kv_heads = 1, .head_dim = 32};
  const StepSeconds grpo = StepFloorOnH100(shape, {}, /*with_reference=*/true);
  const auto passes = [&](const char* algorithm, const JobShapes& shapes, int64_t epochs) {
    const StepSeconds seconds = JobFloorOnH100(shapes, AloneSettings(Job(algorithm)), {}, epochs);
    return absl::StrCat(seconds.generation / grpo.generation, " ", seconds.reference / grpo.reference, " ",
                        seconds.training / grpo.reference);
  };
  EXPECT_EQ(passes("grpo", {shape}, 1), "1 1 3");
  EXPECT_EQ(passes("ppo", {.policy = shape, .value = shape}, 2), "1 1 12");
  EXPECT_EQ(passes("distillation", {.policy = shape, .teacher = shape}, 1), "1 1 3");
  EXPECT_EQ(passes("sft", {shape}, 1), "0 0 3");
  EXPECT_EQ(passes("eval", {shape}, 1), "1 0 0");
}

}  // namespace
}  // namespace reins
