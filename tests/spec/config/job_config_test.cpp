#include "spec/config/job_config.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

#include "spec/config/data_source.h"
#include "spec/config/key_list.h"
#include "spec/model_shape.h"
#include "tests/spec/config/support.h"
#include "tests/support/files.h"
#include "tests/support/refusal.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

using ::testing::AllOf;
using testing::AloneSettings;
using ::testing::ElementsAre;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using testing::Refusal;
using testing::TempFolder;
using ::testing::UnorderedElementsAre;

using Overrides = std::vector<std::string>;

constexpr const char* kShortRecipe = R"(
grpo: {num_prompts_per_step: 4, num_generations_per_prompt: 8}
policy: {model_name: owner/model}
data: {train: {dataset_name: arithmetic}}
)";

JobConfig Job(const Overrides& overrides = {}) { return ParseJobConfig(kShortRecipe, overrides); }

std::string ErrorOf(const Overrides& overrides) {
  return Refusal([&] { Job(overrides); });
}

TEST(JobConfig, AShortRecipeTakesDefaults) {
  const JobConfig job = Job();
  EXPECT_EQ(job.policy.train_global_batch_size, 32);
  EXPECT_EQ(job.policy.tokenizer.name, "owner/model");
  EXPECT_EQ(job.policy.generation.max_new_tokens, 512);
  EXPECT_EQ(job.data.train[0].prompt_file, std::nullopt);
  EXPECT_EQ(job.logger.log_dir, fs::current_path() / "logs");
  EXPECT_EQ(RatesAt(job.policy.schedule, 0, 100).learning_rate, 5e-6);
  EXPECT_FALSE(job.loop.validation.Wanted());
  EXPECT_TRUE(job.NeedsReference());
  EXPECT_THAT(job.keys_without_effect, IsEmpty());
  EXPECT_EQ(Job({"data.train.split_validation_size=0.1"}).loop.validation.period, 10);
}

TEST(JobConfig, ALearningRateIsANumberHoweverItIsSpelled) {
  for (const std::string rate : {"1e-6", "1.0e-6", "0.000001", "'1e-6'"}) {
    const std::string text = "{grpo: {}, policy: {model_name: m, optimizer: {kwargs: {lr: " + rate + "}}}}";
    EXPECT_EQ(ParseJobConfig(text, {"data.train.dataset_name=arithmetic"}).policy.schedule.base.learning_rate, 1e-6);
    EXPECT_EQ(Job({"policy.optimizer.kwargs.lr=" + rate}).policy.schedule.base.learning_rate, 1e-6);
  }
  EXPECT_THAT(ErrorOf({"policy.optimizer.kwargs.lr=fast"}), HasSubstr(R"(policy.optimizer.kwargs.lr is "fast")"));
}

TEST(JobConfig, SettingsReachTheEngine) {
  const EngineSettings engine = AloneSettings(Job({
      "cluster={device:cpu,memory_limit_gib:2.5}",
      "policy={precision:float32,max_total_sequence_length:99,max_grad_norm:null,micro_batch_tokens:7}",
      "policy.generation={temperature:0.5,top_p:0.75,top_k:3,kv_cache_tokens:640}",
      "policy.optimizer.kwargs={betas:[0.8,0.9],eps:1e-5}",
      "loss_fn={reference_policy_kl_penalty:0,reference_policy_kl_type:k2,kl_input_clamp_value:null}",
      "loss_fn={kl_output_clamp_value:4,ratio_clip_min:0.1,ratio_clip_max:0.3,ratio_clip_c:3,token_level_loss:false}",
      "loss_fn={use_importance_sampling_correction:true,use_on_policy_kl_approximation:true}",
  }));
  const auto none = ::testing::Eq(std::nullopt);
  const auto training = FieldsAre(::testing::_, FieldsAre(0.8, 0.9, 1e-5, none, true), none, false);
  EXPECT_THAT(std::tie(engine.device, engine.precision, engine.max_sequence_length, engine.sampling, engine.seed,
                       engine.policy, engine.memory_limit_gib, engine.micro_batch_tokens, engine.kv_cache_tokens),
              FieldsAre(DeviceChoice::kCpu, Precision::kFloat32, 99, FieldsAre(0.5F, 0.75F, 3), 42,
                        ::testing::Optional(training), 2.5, 7, 640));
  EXPECT_FALSE(engine.with_reference);
  const auto loss = std::get<PolicyLossSettings>(engine.policy.value_or(TrainingSettings()).loss);
  EXPECT_THAT(std::tie(loss.ratio_clip_min, loss.ratio_clip_max, loss.ratio_clip_c, loss.token_level_loss,
                       loss.use_importance_sampling_correction, loss.kl_penalty, loss.kl_estimator, loss.kl_input_clamp,
                       loss.kl_output_clamp, loss.use_on_policy_kl_approximation),
              FieldsAre(0.1, 0.3, 3.0, false, true, 0.0, KlEstimator::kK2, none, 4.0, true));
}

TEST(JobConfig, TheEngineHasRoomForAValidationBatch) {
  const JobConfig job = Job({"data.train.split_validation_size=100",
                             "grpo={val_batch_size:50,max_val_samples:20,val_num_generations_per_prompt:3}"});
  EXPECT_EQ(AloneSettings(job).max_concurrent_samples, 60);
}

TEST(JobConfig, ValidationSamplesAsTrainingDoesUnlessTold) {
  const Sampling sampling = Job({"policy.generation={top_p:0.5,top_k:9,val_temperature:0,val_top_k:-1}"})
                                .policy.generation.validation_sampling;
  EXPECT_EQ(sampling.temperature, 0);
  EXPECT_EQ(sampling.top_p, 0.5);
  EXPECT_EQ(sampling.top_k, 0);
}

TEST(JobConfig, ReadsStopsAndTheChosenBackendsContextLimit) {
  const Overrides limits = {"policy.generation={vllm_cfg:{max_model_len:100},sglang_cfg:{context_length:200}}",
                            "policy.generation={stop_token_ids:[2,7],stop_strings:['</a>']}"};
  const JobConfig job = Job(limits);
  EXPECT_EQ(job.policy.generation.max_model_len, 100);
  EXPECT_EQ(job.data.max_input_seq_length, 100);
  EXPECT_EQ(job.policy.generation.stop_token_ids, (Tokens{2, 7}));
  EXPECT_THAT(job.policy.generation.stop_strings, ElementsAre("</a>"));
  EXPECT_EQ(Job({limits[0], "policy.generation.backend=sglang"}).policy.generation.max_model_len, 200);
}

TEST(JobConfig, TellsTheKindsOfChatTemplateApart) {
  const auto source = [](const std::string& value) {
    return Job({"policy.tokenizer.chat_template=" + value}).policy.tokenizer.chat_template_source;
  };
  EXPECT_EQ(source("default"), ChatTemplateSource::kTokenizer);
  EXPECT_EQ(source("null"), ChatTemplateSource::kNone);
  EXPECT_EQ(source("chat.jinja"), ChatTemplateSource::kFile);
  EXPECT_EQ(source("'{{ messages[0].content }}'"), ChatTemplateSource::kInline);
}

TEST(JobConfig, DataDefaultsFillOnlyWhatAnEntryLacks) {
  const DataConfig data = Job({"grpo.seed=5", "data.default={prompt_file:p.txt,split_validation_size:8,repeat:2}",
                               "data.train=[{dataset_name:GSM8K,data_path:a,prompt_file:null,seed:6},"
                               "{dataset_name:arithmetic,operators:[*,-],max_operand:9}]",
                               "data.validation={dataset_name:ResponseDataset,data_path:b,input_key:q}"})
                              .data;
  ASSERT_EQ(data.train.size(), 2);
  EXPECT_EQ(data.train[0].prompt_file, std::nullopt);
  EXPECT_EQ(data.train[0].input_key, "question");
  EXPECT_EQ(data.train[0].seed, 6);
  EXPECT_EQ(data.train[1].key, "data.train.1");
  EXPECT_EQ(data.train[1].prompt_file, "p.txt");
  EXPECT_EQ(data.train[1].seed, 5);
  EXPECT_EQ(data.train[1].split_validation_size, 8);
  EXPECT_EQ(data.train[1].arithmetic.operators, "*-");
  EXPECT_EQ(data.validation[0].input_key, "q");
  EXPECT_EQ(data.validation[0].repeat, 2);
  EXPECT_EQ(data.validation[0].split_validation_size, 0);
}

TEST(JobConfig, FindsPathsFromTheWorkingDirectoryAndThenFromTheFileThatNamesThem) {
  const TempFolder folder;
  const fs::path top = fs::canonical(folder.path());
  for (const char* file : {"base/prompt.txt", "base/LICENSE", "job/model/config.json", "job/prompt.txt", "job/rows"}) {
    folder.Write(file, "");
  }
  folder.Write("base/base.yaml", R"(
policy: {tokenizer: {name: "${policy.model_name}"}}
data: {default: {prompt_file: prompt.txt, system_prompt_file: LICENSE}})");
  const JobConfig job = LoadJobConfig(folder.Write("job/job.yaml", R"(
defaults: ../base/base.yaml
grpo: {}
policy: {model_name: ./model/}
data: {train: {dataset_name: gsm8k, data_path: rows}})"));

  for (const JobConfig& same : {job, ParseJobConfig(job.resolved_json), ParseJobConfig(job.resolved_yaml)}) {
    EXPECT_EQ(same.policy.model_name, top / "job/model");
    EXPECT_EQ(same.policy.tokenizer.name, top / "job/model");
    EXPECT_EQ(same.data.train[0].source->locations[0], top / "job/rows");
    EXPECT_EQ(same.data.train[0].prompt_file, top / "base/prompt.txt");
    EXPECT_EQ(same.data.train[0].system_prompt_file, fs::canonical("LICENSE"));
    EXPECT_EQ(same.resolved_json, job.resolved_json);
  }
}

TEST(JobConfig, ResolvedTextIsNotInterpolatedAgain) {
  const JobConfig job = Job({R"(policy.generation.stop_strings=['\${end}'])"});
  EXPECT_THAT(ParseJobConfig(job.resolved_json).policy.generation.stop_strings, ElementsAre("${end}"));
  EXPECT_THAT(ParseJobConfig(job.resolved_yaml).policy.generation.stop_strings, ElementsAre("${end}"));
}

TEST(JobConfig, RejectsWrongValuesWithWhatWouldWork) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"grpo.num_prompts_per_step=2.5", "whole number from 1"},
      {"grpo.num_prompts_per_step=16000000", "samples"},
      {"grpo.overlong_filtering=1", "true or false"},
      {"grpo.val_period=5", "no validation data"},
      {"grpo={advantage_clip_low:2,advantage_clip_high:1}", "cannot be above"},
      {"grpo.stop_at_validation_metric=accuracy", "never validates"},
      {"grpo.skip_reference_policy_logprobs_calculation=true", "reference_policy_kl_penalty=0"},
      {"grpo=3", "it is a section"},
      {"~grpo", "picks an algorithm"},
      {"~policy.model_name", "policy.model_name is not set"},
      {"policy.train_global_batch_size=5", "policy.train_global_batch_size=32"},
      {"policy.precision=float16", "auto, bfloat16, float32"},
      {"policy.generation.temperature=0", "only val_temperature"},
      {"policy.generation.top_p=0", "above 0 and at most 1"},
      {"policy.generation.stop_strings=['']", "not empty"},
      {"policy.generation.vllm_cfg.precision=fp8", "vllm_cfg.precision is \"fp8\""},
      {"policy.generation.vllm_cfg.precision=float32", "same as policy.precision"},
      {"policy.tokenizer.chat_template=chatml", ".jinja"},
      {"policy.optimizer.kwargs.lr=nan", "use a number"},
      {"policy.optimizer.kwargs.betas=[0.9]", "two numbers"},
      {"policy.scheduler={name:torch.optim.lr_scheduler.StepLR,kwargs:{gamma:1}}", "only these are implemented"},
      {"policy.scheduler={name:torch.optim.lr_scheduler.LinearLR,kwargs:{factor:1}}", "takes start_factor"},
      {"policy.scheduler=[{name:torch.optim.lr_scheduler.LinearLR},{milestones:[3]}]", "1 milestones"},
      {"policy.megatron_cfg={enabled:true,scheduler:{end_weight_decay:0.5}}", "must equal"},
      {"loss_fn.ratio_clip_c=1", "above 1"},
      {"data.train.dataset_name=my.module.Rows", "Python class paths"},
      {"data.train.dataset_name=rows.jsonl", "grpo takes ResponseDataset"},
      {"data.train.operators=[/]", "+, -, *"},
      {"data.train.split_validation_size=2.5", "whole number of rows"},
      {"env.math.math_verify_impl=exact", "hf_math_verify, dapo_math_verify, last_number"},
  };
  for (const auto& [change, advice] : cases) EXPECT_THAT(ErrorOf({change}), HasSubstr(advice)) << change;
  EXPECT_THAT(ErrorOf({"loss_fn.force_on_policy_ratio=true", "policy.train_global_batch_size=8"}),
              HasSubstr("one optimizer step"));
}

TEST(JobConfig, SuggestsTheNearestKey) {
  EXPECT_THAT(ErrorOf({"grpo.max_num_step=3"}), HasSubstr("nearest is grpo.max_num_steps"));
  EXPECT_THAT(ErrorOf({"GRPO.seed=3"}), HasSubstr("nearest is grpo"));
  EXPECT_THAT(ErrorOf({"policy.temperature=1"}), HasSubstr("nearest is policy.generation.temperature"));
  EXPECT_THAT(ErrorOf({"policy.optimizer.lr=1"}), HasSubstr("nearest is policy.optimizer.kwargs.lr"));
  EXPECT_THAT(ErrorOf({"+policy.generation.vllm_cfg.max_model_length=9"}), HasSubstr("vllm_cfg.max_model_len"));
  EXPECT_THAT(Refusal([] { ParseJobConfig("grpo.seed: 1"); }), HasSubstr("nest the parts"));
}

TEST(JobConfig, RefusesEverythingAtOnceWithTheOverridesThatWork) {
  Overrides overrides = {"++policy.draft.enabled=true", "++policy.router_replay.enabled=true"};
  EXPECT_THAT(ErrorOf(overrides), AllOf(HasSubstr("policy.draft.enabled is true"), HasSubstr("mixtures of experts"),
                                        HasSubstr("To run it anyway, add: "), HasSubstr(" policy.draft.enabled=false"),
                                        HasSubstr(" policy.router_replay.enabled=false")));
  overrides.emplace_back("data.train.dataset_name=avqa");
  EXPECT_THAT(ErrorOf(overrides), AllOf(HasSubstr("3 problems"), HasSubstr("audio")));
}

TEST(JobConfig, ANamedDataSetBringsItsPlaceAndItsColumns) {
  const auto entry = [](const std::string& keys) {
    return ParseJobConfig("{grpo: {}, policy: {model_name: m}, data: {train: {" + keys + "}}}").data.train[0];
  };
  const DatasetConfig published = entry("dataset_name: OpenMathInstruct-2");
  EXPECT_EQ(published.source->locations[0], "hf://datasets/nvidia/OpenMathInstruct-2");
  EXPECT_EQ(published.source->split, "train_1M");
  EXPECT_EQ(published.split_validation_size, 0.05);
  const DatasetConfig local = entry("dataset_name: OpenMathInstruct-2, data_path: [a.csv, b.csv]");
  EXPECT_THAT(local.source->locations, ::testing::ElementsAre("a.csv", "b.csv"));
  EXPECT_EQ(local.output_key, "expected_answer");
  EXPECT_FALSE(local.source->skip_bad_rows);
  EXPECT_THAT(entry("dataset_name: mmlu_ZH-CN").source->locations[0], ::testing::EndsWith("/mmlu_ZH-CN.csv"));
}

TEST(JobConfig, ListsKeysThatThisJobDoesNotUse) {
  const JobConfig job =
      Job({"policy.megatron_cfg={enabled:false,tensor_model_parallel_size:4,optimizer:{lr:1}}",
           "grpo.reward_scaling={enabled:false,source_min:0,source_max:1}",
           "grpo={normalize_rewards:false,use_leave_one_out_baseline:false}",
           "grpo.adv_estimator={normalize_rewards:${..normalize_rewards},use_leave_one_out_baseline:true}",
           "policy.generation.vllm_cfg={max_model_len:99,enforce_eager:true,swap_space:1}"});
  EXPECT_FALSE(job.advantages.normalize_rewards);
  EXPECT_TRUE(job.advantages.use_leave_one_out_baseline);
  EXPECT_EQ(DescribeKeysWithoutEffect(job.keys_without_effect),
            "Keys without effect:\n"
            "  grpo.use_leave_one_out_baseline\n"
            "  grpo.reward_scaling.{source_min, source_max}\n"
            "  policy.megatron_cfg\n"
            "  policy.generation.vllm_cfg.{enforce_eager, swap_space}");
}

TEST(JobConfig, MegatronBringsItsOwnOptimizerAndSchedule) {
  const JobConfig job = Job({
      "policy.optimizer={name:torch.optim.SGD,kwargs:{lr:9}}",
      "policy.megatron_cfg={enabled:true,optimizer:{lr:1,min_lr:0.2,weight_decay:0.01,adam_beta2:0.95,clip_grad:0}}",
      "policy.megatron_cfg.scheduler={lr_warmup_iters:10,lr_warmup_init:0,lr_decay_style:cosine,lr_decay_iters:null}",
      "policy.megatron_cfg.scheduler={start_weight_decay:0.1,end_weight_decay:0.3,weight_decay_incr_style:linear}",
  });
  EXPECT_EQ(job.policy.training.optimizer.beta2, 0.95);
  EXPECT_EQ(job.policy.training.optimizer.max_grad_norm, std::nullopt);
  EXPECT_FALSE(job.policy.training.optimizer.decay_vectors);
  EXPECT_THAT(job.keys_without_effect,
              UnorderedElementsAre("policy.optimizer", "policy.megatron_cfg.optimizer.weight_decay"));

  const std::vector<std::pair<int64_t, OptimizerRates>> expected = {
      {0, {0, 0.1}}, {4, {0.4, 0.12}}, {10, {1, 0.15}}, {20, {0.8, 0.2}}, {40, {0.2, 0.3}}, {99, {0.2, 0.3}}};
  for (const auto& [tick, rates] : expected) {
    EXPECT_NEAR(RatesAt(job.policy.schedule, tick, 40).learning_rate, rates.learning_rate, 1e-12) << tick;
    EXPECT_NEAR(RatesAt(job.policy.schedule, tick, 40).weight_decay, rates.weight_decay, 1e-12) << tick;
  }
}

TEST(JobConfig, ABenchmarkImpliesItsJob) {
  const JobConfig job = LoadJobConfig("configs/bench/short.yaml", {"bench.prompts=4", "policy.generation.top_p=0.5"});
  EXPECT_EQ(job.rollout.SamplesPerStep(), 64);
  EXPECT_EQ(job.policy.train_global_batch_size, 64);
  EXPECT_EQ(job.loop.max_num_steps, 4);
  EXPECT_EQ(job.policy.max_total_sequence_length, 128 + 1024);
  EXPECT_EQ(job.policy.generation.sampling.top_p, 0.5);
  EXPECT_TRUE(job.NeedsReference());
  EXPECT_FALSE(job.checkpointing.enabled);
  EXPECT_FALSE(job.loop.validation.Wanted());
  EXPECT_EQ(ParseJobConfig(job.resolved_json).resolved_json, job.resolved_json);
  EXPECT_THAT(Refusal([] { LoadJobConfig("configs/bench/short.yaml", {"grpo.max_num_steps=9"}); }),
              HasSubstr("set bench.steps"));
}

TEST(JobConfig, ABenchmarkTakesItsModelFromAFolder) {
  const TempFolder folder;
  folder.Write("tiny/config.json", R"({"model_type": "llama"})");
  const auto file = folder.Write("bench.yaml", "bench: {model: tiny}");
  EXPECT_EQ(LoadJobConfig(file).bench.value_or(BenchConfig()).model_config, R"({"model_type":"llama"})");
  EXPECT_THAT(Refusal([&] { LoadJobConfig(file, {"bench.model=gone"}); }), HasSubstr("config.json"));
}

ModelShape ShapeWith(const std::string& config, const std::string& overrides = "{}") {
  return ParseModelShape(ApplyConfigOverrides(Json::parse(config), {.hf_config_overrides = overrides}), "config.json");
}

TEST(ModelShape, AnOverrideWinsOverEitherSpellingOfRope) {
  const std::string config = R"({"model_type": "llama", "rope_parameters": {"rope_type": "llama3", "rope_theta": 5,
                                 "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4}})";
  EXPECT_EQ(ShapeWith(config, R"({"rope_theta": 7})").rope_theta, 7);
  EXPECT_TRUE(ShapeWith(config, R"({"rope_theta": 7})").rope_scaling);
  EXPECT_EQ(ShapeWith(config, R"({"rope_scaling": null})").rope_theta, 5);
  EXPECT_FALSE(ShapeWith(config, R"({"rope_scaling": null})").rope_scaling);
  EXPECT_THAT(Refusal([&] { ShapeWith(config, R"({"rope_teta": 7})"); }), HasSubstr("rope_teta"));
}

TEST(ModelShape, YarnLengthensTheContext) {
  const std::string config = R"({"model_type": "qwen3", "max_position_embeddings": 40960})";
  const auto positions = [&](const std::string& fields) {
    return ShapeWith(config, R"({"rope_scaling": {"rope_type": "yarn", )" + fields + "}}").max_positions;
  };
  EXPECT_EQ(positions(R"("factor": 3.2)"), 131072);
  EXPECT_EQ(positions(R"("factor": 4, "original_max_position_embeddings": 32768)"), 131072);
  EXPECT_EQ(positions(R"("factor": 2, "original_max_position_embeddings": 64)"), 40960);
  EXPECT_EQ(positions(R"("factor": 1e30)"), 1 << 24);
}

TEST(ModelShape, AClassifierWithOneLabelHasAScalarHead) {
  const std::string config = R"({"model_type": "qwen2", "id2label": {"0": "LABEL_0"}, "architectures": [")";
  EXPECT_TRUE(ShapeWith(config + R"(Qwen2ForSequenceClassification"]})").scalar_head);
  EXPECT_TRUE(ShapeWith(config + R"(Qwen2ForTokenClassification"]})").scalar_head);
  EXPECT_FALSE(ShapeWith(config + R"(Qwen2ForCausalLM"]})").scalar_head);
}

TEST(ModelShape, RefusesWhatIsNotImplementedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"("model_type": "qwen3_moe")", "qwen3_moe"},
      {R"("vocab_size": 8)", "model_type is missing"},
      {R"("model_type": "qwen2", "architectures": ["Qwen2ForRewardModel"])", "Qwen2ForRewardModel"},
      {R"("model_type": "qwen2", "rope_scaling": {"type": "longrope", "factor": 4})", "longrope"},
      {R"("model_type": "qwen2", "rope_scaling": {"type": "yarn"})", "factor is missing"},
      {R"("model_type": "qwen2", "rope_scaling": {"type": "yarn", "factor": 0.5})", "1 or more"},
      {R"("model_type": "llama", "architectures": ["LlamaForSequenceClassification"])", "one label"},
      {R"("model_type": "llama", "architectures": ["LlamaForTokenClassification"], "num_labels": 3)", "one label"},
      {R"("model_type": "llama", "rope_parameters": {"rope_type": "llama3"})", "factor is missing"},
      {R"("model_type": "qwen2", "use_sliding_window": true)", "use_sliding_window"},
      {R"("model_type": "qwen3", "layer_types": ["sliding_attention"])", "layer_types"},
      {R"("model_type": "qwen3", "attention_bias": true)", "attention_bias"},
      {R"("model_type": "llama", "mlp_bias": true)", "mlp_bias"},
      {R"("model_type": "llama", "hidden_act": "gelu")", "gelu"},
      {R"("model_type": "llama", "attention_dropout": 0.1)", "attention_dropout"},
      {R"("model_type": "llama", "partial_rotary_factor": 0.5)", "partial_rotary_factor"},
      {R"("model_type": "llama", "quantization_config": {"quant_method": "awq"})", "awq"},
      {R"("model_type": "llama", "num_key_value_heads": 5)", "num_key_value_heads"},
      {R"("model_type": "llama", "hidden_size": "big")", "hidden_size"},
      {R"("model_type": "llama", "num_attention_heads": 0)", "num_attention_heads"},
  };
  for (const auto& entry : cases) {
    EXPECT_THAT(Refusal([&] { ShapeWith("{" + entry.first + "}"); }),
                AllOf(HasSubstr("config.json"), HasSubstr(entry.second)));
  }
  EXPECT_EQ(ShapeWith(R"({"model_type": "qwen2", "use_sliding_window": true, "num_hidden_layers": 28})").layers, 28);
}

}  // namespace
}  // namespace reins
