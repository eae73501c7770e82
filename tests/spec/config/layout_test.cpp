// From a recipe's cluster and parallel sizes to a layout, each engine's settings, and the estimate of a step.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "base/memory_size.h"
#include "spec/config/job_layout.h"
#include "spec/config/step_estimate.h"
#include "tests/support/refusal.h"

namespace reins {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::EndsWith;
using ::testing::FieldsAre;
using ::testing::HasSubstr;
using ::testing::Optional;
using testing::Refusal;

using Overrides = std::vector<std::string>;

constexpr DeviceBudget kH100{.cuda = true, .bytes = 79 * kGiB};

constexpr ModelShape Qwen(int64_t width, int64_t mlp_width, int64_t layers, int64_t heads, int64_t kv_heads) {
  return {.vocab = 151936,
          .width = width,
          .mlp_width = mlp_width,
          .layers = layers,
          .heads = heads,
          .kv_heads = kv_heads,
          .head_dim = 128,
          .tied_embeddings = width < 2000};
}

constexpr ModelShape k600M = Qwen(1024, 3072, 28, 16, 8);
constexpr ModelShape k1500M = Qwen(1536, 8960, 28, 12, 2);
constexpr ModelShape k7B = Qwen(3584, 18944, 28, 28, 4);
constexpr ModelShape k32B = Qwen(5120, 27648, 64, 40, 8);
constexpr ModelShape k72B = Qwen(8192, 29568, 80, 64, 8);

constexpr const char* kOneNode = "cluster.gpus_per_node=8";
constexpr const char* kFourNodes = "cluster={num_nodes:4,gpus_per_node:8}";
constexpr const char* kHalfGenerate = "policy.generation.colocated={enabled:false,resources:{gpus_per_node:4}}";
constexpr const char* kAsync = "grpo.async_grpo.enabled=true";

JobConfig Job(const Overrides& overrides, const std::string& algorithm = "grpo") {
  if (algorithm == "eval") {
    return ParseJobConfig("{eval: {}, generation: {model_name: m}, data: {dataset_name: rows.jsonl}}", overrides);
  }
  return ParseJobConfig(
      absl::StrCat("{", algorithm, ": {}, ", algorithm == "distillation" ? "teacher: {model_name: t}, " : "",
                   "policy: {model_name: m}, data: {train: {dataset_name: arithmetic}}}"),
      overrides);
}

std::string ErrorOf(const Overrides& overrides, const std::string& algorithm = "grpo") {
  return Refusal([&] { Job(overrides, algorithm); });
}

JobShapes Shapes(const JobConfig& job, const ModelShape& policy, const ModelShape& teacher = k7B) {
  JobShapes shapes{.policy = policy};
  if (job.value) shapes.value.emplace(policy).scalar_head = true;
  if (job.teacher) shapes.teacher = teacher;
  return shapes;
}

// The layout in words, and then the notices.
std::vector<std::string> Chosen(const JobConfig& job, const ModelShape& policy, const ModelShape& teacher = k7B) {
  ChosenLayout chosen = ChooseLayout(job, Shapes(job, policy, teacher), kH100);
  chosen.notices.insert(chosen.notices.begin(), DescribeLayout(job, chosen.layout));
  return chosen.notices;
}

std::string RefusalOf(const JobConfig& job, const ModelShape& policy) {
  return Refusal([&] { Chosen(job, policy); });
}

// With those that an error ends in.
Overrides Advised(Overrides overrides, const std::string& error) {
  const std::pair<std::string, std::string> parts = absl::StrSplit(error, "add: ");
  for (const absl::string_view word : absl::StrSplit(parts.second, ' ', absl::SkipEmpty()))
    overrides.emplace_back(word);
  return overrides;
}

TEST(Cluster, GeneratorsTakeGpusOfOneNodeOrWholeNodesOfSeveral) {
  const auto generators = [](const char* cluster, const std::string& resources) {
    return Job({cluster, "policy.generation.colocated={enabled:false,resources:" + resources + "}"}).cluster.generators;
  };
  const auto error = [&](const char* cluster, const char* resources) {
    return Refusal([&] { generators(cluster, resources); });
  };
  EXPECT_EQ(generators(kOneNode, "{gpus_per_node:3,num_nodes:null}"), 3);
  EXPECT_EQ(generators(kFourNodes, "{num_nodes:3}"), 24);
  EXPECT_EQ(generators(kFourNodes, "{num_nodes:1,gpus_per_node:8}"), 8);
  EXPECT_THAT(error(kOneNode, "{}"), AllOf(HasSubstr("resources.gpus_per_node is not set"), HasSubstr("1 to 7")));
  EXPECT_THAT(error(kOneNode, "{gpus_per_node:8}"), HasSubstr("1 to 7"));
  EXPECT_THAT(error(kOneNode, "{gpus_per_node:2,num_nodes:2}"), HasSubstr("use 1 or null"));
  EXPECT_THAT(error(kFourNodes, "{num_nodes:0}"), HasSubstr("1 to 3"));
  EXPECT_THAT(error(kFourNodes, "{num_nodes:1,gpus_per_node:4}"), HasSubstr("use 8 or null"));
  EXPECT_THAT(error("cluster={}", "{gpus_per_node:1}"), HasSubstr("needs a second GPU"));
  EXPECT_EQ(Job({kOneNode, kHalfGenerate}, "sft").cluster.generators, 0);
}

TEST(Cluster, HasALimit) {
  EXPECT_EQ(Job({"cluster={num_nodes:512,gpus_per_node:8}"}).cluster.Trainers(), 4096);
  EXPECT_THAT(ErrorOf({"cluster={num_nodes:513,gpus_per_node:8}"}), HasSubstr("512 nodes of 8"));
  EXPECT_THAT(ErrorOf({"cluster.gpus_per_node=257"}), HasSubstr("1 to 256"));
}

TEST(Cluster, SizesThatDoNotDivideItAreRefusedWithSomeThatDo) {
  for (const Overrides& overrides : std::vector<Overrides>{
           {"policy.dtensor_cfg.tensor_parallel_size=2"},
           {"cluster.gpus_per_node=6", "policy.dtensor_cfg={tensor_parallel_size:4,context_parallel_size:2}"},
           {kOneNode, kHalfGenerate, "value.megatron_cfg={enabled:true,tensor_model_parallel_size:8}"},
           {kOneNode, kHalfGenerate, "policy.generation.vllm_cfg.tensor_parallel_size=8"}}) {
    const std::string error = ErrorOf(overrides, "ppo");
    EXPECT_THAT(error, HasSubstr("a replica takes"));
    EXPECT_EQ(ErrorOf(Advised(overrides, error), "ppo"), "");
  }
}

TEST(Async, IsReadWithTheCorrectionThatItNeeds) {
  const JobConfig job =
      Job({"grpo.async_grpo={enabled:true,max_trajectory_age_steps:4,in_flight_weight_updates:false}"});
  EXPECT_THAT(job.rollout.async, Optional(FieldsAre(4, ::testing::Eq(std::nullopt), true, false)));
  EXPECT_THAT(job.keys_without_effect, ElementsAre("grpo.async_grpo.in_flight_weight_updates"));
  EXPECT_TRUE(std::get<PolicyLossSettings>(job.policy.training.loss).use_importance_sampling_correction);

  const JobConfig ppo = Job({kOneNode, kHalfGenerate, "ppo={max_num_epochs:-1,policy_training_start_step:5}",
                             "ppo.async_ppo={enabled:true,warmup_generation_lead_steps:2}",
                             "ppo.async_ppo.recompute_kv_cache_after_weight_updates=true"},
                            "ppo");
  EXPECT_THAT(ppo.rollout.async, Optional(FieldsAre(1, Optional(2), false, true)));
  EXPECT_EQ(ParseJobConfig(ppo.resolved_yaml).resolved_json, ppo.resolved_json);
}

TEST(Async, RefusesWhatCannotGoWithIt) {
  EXPECT_THAT(ErrorOf({kAsync, "loss_fn.use_importance_sampling_correction=false"}), HasSubstr("older weights"));
  EXPECT_THAT(ErrorOf({kAsync, "grpo.use_dynamic_sampling=true"}), HasSubstr("ahead of time"));
  EXPECT_THAT(ErrorOf({kAsync, "grpo.async_grpo.max_trajectory_age_steps=0"}), HasSubstr("1 to 1000"));
  EXPECT_THAT(ErrorOf({"ppo.async_ppo.enabled=true", "loss_fn.force_on_policy_ratio=true"}, "ppo"),
              HasSubstr("asynchronous PPO"));
  EXPECT_THAT(ErrorOf({"ppo.policy_training_start_step=5",
                       "ppo.async_ppo={enabled:true,max_trajectory_age_steps:3,warmup_generation_lead_steps:2}"},
                      "ppo"),
              HasSubstr("3 to 1000"));
}

TEST(EngineSettings, EachWorkerPlansForItsOwnPart) {
  const ParallelLayout policy{.tensor = 2, .context = 2, .data = 2};
  const JobLayout eight{.trainers = {policy, policy, policy}};
  EXPECT_EQ(TrainerSettings(Job({kOneNode}), eight).max_concurrent_samples, 512 / 2);
  const EngineSettings colocated =
      TrainerSettings(Job({kOneNode, kAsync, "grpo.async_grpo.max_trajectory_age_steps=3"}), eight);
  EXPECT_TRUE(colocated.trains_while_generating);
  EXPECT_EQ(colocated.max_concurrent_samples, 4 * 512 / 4);

  const JobConfig apart = Job({kOneNode, kHalfGenerate, kAsync});
  const JobLayout four = ChooseLayout(apart, {k1500M}, kH100).layout;
  const EngineSettings trainer = TrainerSettings(apart, four);
  const EngineSettings generator = GeneratorSettings(apart, four);
  EXPECT_FALSE(trainer.generates || trainer.trains_while_generating || trainer.mirrors_policy);
  EXPECT_TRUE(generator.generates && generator.mirrors_policy && !generator.with_reference);
  EXPECT_EQ(trainer.max_concurrent_samples, 512 / 4);
  EXPECT_EQ(generator.max_concurrent_samples, 2 * 512 / 2);
}

TEST(Layout, ObeysTheRecipe) {
  const JobConfig job = Job({kFourNodes, "policy.megatron_cfg={enabled:true,tensor_model_parallel_size:4}",
                             "policy.megatron_cfg.context_parallel_size=2", "value.dtensor_cfg.tensor_parallel_size=2",
                             "policy.generation.vllm_cfg.tensor_parallel_size=1"},
                            "ppo");
  EXPECT_THAT(Chosen(job, k7B),
              ElementsAre("policy tensor 4 x context 2 x data 4; value tensor 2 x data 16; "
                          "colocated generators tensor 4 x data 8",
                          AllOf(HasSubstr("vllm_cfg.tensor_parallel_size is 1"), EndsWith("takes tensor 4"))));
  EXPECT_THAT(Chosen(Job({kOneNode, "generation={backend:sglang,sglang_cfg:{tp_size:2}}"}, "eval"), k7B),
              ElementsAre("generation tensor 2 x data 4"));
  EXPECT_THAT(Chosen(Job({}), k1500M), ElementsAre(""));
}

TEST(Layout, SplitsOnlyWhatDoesNotFitWhole) {
  EXPECT_THAT(Chosen(Job({kOneNode}), k7B), ElementsAre(HasSubstr("policy tensor 1 x data 8")));
  for (const char* size : {"null", "1"}) {
    EXPECT_THAT(Chosen(Job({kFourNodes, absl::StrCat("policy.dtensor_cfg.tensor_parallel_size=", size)}), k32B),
                Contains(EndsWith("the policy takes tensor 4")));
  }
  EXPECT_THAT(
      Chosen(Job({kOneNode}, "distillation"), k1500M, k72B),
      ElementsAre(HasSubstr("policy tensor 1 x data 8; teacher tensor 4 x data 2"), HasSubstr("the teacher takes")));
}

TEST(Layout, MeetsPipelineStagesByAnother) {
  const JobConfig job = Job({"cluster={num_nodes:8,gpus_per_node:8}", "policy.megatron_cfg.enabled=true",
                             "policy.megatron_cfg={tensor_model_parallel_size:4,pipeline_model_parallel_size:4}"});
  EXPECT_THAT(Chosen(job, k7B), Contains(AllOf(HasSubstr("pipeline_model_parallel_size is 4"), EndsWith("tensor 4"))));
  EXPECT_THAT(Chosen(job, k72B), Contains(EndsWith("the policy fits with tensor 8")));
}

TEST(Layout, RefusesASplitThatTheModelDoesNotAllow) {
  EXPECT_THAT(RefusalOf(Job({kOneNode, "policy.dtensor_cfg.tensor_parallel_size=8"}), k7B),
              AllOf(HasSubstr("tensor_parallel_size is 8"), HasSubstr("28 attention heads"), EndsWith("1, 2, 4")));
  const ModelShape narrow = Qwen(1024, 3080, 2, 16, 8);
  Overrides overrides{kOneNode, "policy.dtensor_cfg.tensor_parallel_size=2"};
  EXPECT_THAT(RefusalOf(Job(overrides), narrow), HasSubstr("multiple of 8"));
  overrides.emplace_back("policy.precision=float32");
  EXPECT_EQ(RefusalOf(Job(overrides), narrow), "");
}

TEST(Layout, RefusesWhatDoesNotFitWithWhatWould) {
  EXPECT_THAT(RefusalOf(Job({kFourNodes, "policy.dtensor_cfg.tensor_parallel_size=2"}), k32B),
              AllOf(HasSubstr("GiB"), EndsWith("add: policy.dtensor_cfg.tensor_parallel_size=4")));
  EXPECT_THAT(RefusalOf(Job({}), k7B), HasSubstr("add: cluster.gpus_per_node="));
  EXPECT_THAT(RefusalOf(Job({kOneNode}), k72B), HasSubstr("add: cluster.num_nodes="));
}

TEST(Layout, OffersLoraOrShorterSamplesOnlyIfTheyFit) {
  const std::string lora = "with LoRA: policy.megatron_cfg.peft.enabled=true\n";
  EXPECT_THAT(RefusalOf(Job({"policy.megatron_cfg.enabled=true"}), k7B), HasSubstr(lora));
  EXPECT_THAT(RefusalOf(Job({}), k72B), ::testing::Not(::testing::ContainsRegex("LoRA|shorter")));
  EXPECT_THAT(RefusalOf(Job({"policy.max_total_sequence_length=1048576"}), k1500M),
              HasSubstr("shorter samples: policy.max_total_sequence_length="));
}

void CheckSound(const JobConfig& job, const JobShapes& shapes, const JobLayout& layout, const DeviceBudget& device) {
  const ClusterConfig& cluster = job.cluster;
  const auto check = [&](const ParallelLayout& sizes, const ModelShape& shape, const ParallelConfig& named,
                         int64_t ranks) {
    RC_ASSERT(sizes.Ranks() == ranks && !TensorSplitObstacle(shape, sizes.tensor));
    RC_ASSERT(sizes.tensor == named.tensor.value_or(0) || cluster.gpus_per_node % sizes.tensor == 0 ||
              cluster.num_nodes == 1);
    if (named.pipeline > 1) return;
    RC_ASSERT(named.tensor.value_or(1) == 1 || sizes.tensor == named.tensor.value_or(0));
    RC_ASSERT(named.context.value_or(1) == 1 || sizes.context == named.context.value_or(0));
  };
  const auto& [policy, value, teacher, reward] = layout.trainers;
  check(policy, shapes.policy, job.policy.parallel, cluster.Trainers());
  if (job.value && shapes.value) check(value, *shapes.value, job.value->parallel, cluster.Trainers());
  if (job.teacher && shapes.teacher) check(teacher, *shapes.teacher, job.teacher->parallel, cluster.Trainers());
  RC_ASSERT(policy.ReplicaSize() % teacher.ReplicaSize() == 0 || teacher.ReplicaSize() % policy.ReplicaSize() == 0);
  RC_ASSERT(PlanMemory(shapes, TrainerSettings(job, layout), device).TotalBytes() < device.bytes);
  const double seconds = EstimateStep(job, shapes, layout, device, {.cap = 256}, false).total;
  RC_ASSERT(seconds > 0.0 && seconds < 1e4);
  if (cluster.generators == 0) return;
  check({.tensor = layout.generator_tensor, .data = cluster.generators / layout.generator_tensor}, shapes.policy,
        job.policy.generation.parallel, cluster.generators);
  RC_ASSERT(PlanMemory({shapes.policy}, GeneratorSettings(job, layout), device).TotalBytes() < device.bytes);
}

Overrides AnyPlacement(const std::string& algorithm) {
  const auto size = [] { return *rc::gen::element(1, 1, 1, 1, 2, 2, 3, 4); };
  const int nodes = *rc::gen::element(1, 1, 2, 3, 8);
  const int gpus = *rc::gen::element(2, 4, 6, 8);
  Overrides overrides{absl::StrCat("cluster={num_nodes:", nodes, ",gpus_per_node:", gpus, "}"),
                      absl::StrCat("policy.max_total_sequence_length=", *rc::gen::element(512, 8192, 131072)),
                      absl::StrCat("policy.megatron_cfg={enabled:true,tensor_model_parallel_size:", size(),
                                   ",context_parallel_size:", size(), ",pipeline_model_parallel_size:", size(), "}"),
                      absl::StrCat("policy.generation.vllm_cfg.tensor_parallel_size=", size())};
  if (algorithm == "ppo" || algorithm == "distillation") {
    overrides.push_back(
        absl::StrCat(algorithm == "ppo" ? "value" : "teacher", ".dtensor_cfg.tensor_parallel_size=", size()));
  }
  if (algorithm == "grpo" && *rc::gen::element(false, true)) overrides.emplace_back(kAsync);
  if (*rc::gen::element(false, true)) {
    overrides.push_back(absl::StrCat("policy.generation.colocated={enabled:false,resources:{",
                                     nodes == 1 ? absl::StrCat("gpus_per_node:", gpus / 2) : "num_nodes:1", "}}"));
  }
  return overrides;
}

TEST(Layout, WhateverIsChosenOrAdvisedIsSoundAndFits) {
  EXPECT_TRUE(rc::check([] {
    const std::string algorithm = *rc::gen::element("grpo", "ppo", "sft", "distillation");
    Overrides overrides = AnyPlacement(algorithm);
    RC_PRE(ErrorOf(overrides, algorithm).empty());
    JobConfig job = Job(overrides, algorithm);
    const std::array models{k600M, k1500M, k7B, k32B};
    const JobShapes shapes = Shapes(job, models.at(*rc::gen::element(0, 1, 2, 3)), models.at(*rc::gen::element(1, 3)));
    const DeviceBudget device{.cuda = true, .bytes = *rc::gen::element(24, 40, 79, 139) * kGiB};
    const std::string error = Refusal([&] { ChooseLayout(job, shapes, device); });
    RC_TAG(error.empty());
    if (!error.empty()) {
      RC_PRE(error.find("add: ") != std::string::npos);
      job = Job(Advised(overrides, error), algorithm);
    }
    CheckSound(job, shapes, ChooseLayout(job, shapes, device).layout, device);
  }));
}

constexpr Workload kLong{
    .prompts = 16, .generations = 8, .prompt_tokens = 256, .median = 2048, .sigma = 0.6, .cap = 8192};

StepEstimate Estimate(Overrides overrides, const Workload& workload = kLong, const ModelShape& shape = k1500M) {
  overrides.push_back(absl::StrCat("grpo={num_prompts_per_step:", workload.prompts,
                                   ",num_generations_per_prompt:", workload.generations, "}"));
  overrides.push_back(absl::StrCat("policy.max_total_sequence_length=", workload.prompt_tokens + workload.cap));
  const JobConfig job = Job(overrides);
  return EstimateStep(job, {shape}, ChooseLayout(job, {shape}, kH100).layout, kH100, workload, false);
}

// The measurements are those of docs/performance.md.
TEST(StepEstimate, AgreesWithTheRunsThatItWasFittedTo) {
  const auto near = [](double measured) { return ::testing::DoubleNear(measured, 0.15 * measured); };
  const auto phases = [&](double generation, double scoring, double training) {
    return FieldsAre(near(generation), near(scoring), near(training), 0, 0, near(generation + scoring + training));
  };
  EXPECT_THAT(Estimate({}, {}), phases(2.65, 0.79, 2.60));
  EXPECT_THAT(Estimate({}), phases(19.1, 1.79, 6.08));
  EXPECT_THAT(Estimate({}, {.prompts = 16, .prompt_tokens = 2048, .median = 128, .cap = 512}, k600M),
              phases(1.32, 0.20, 0.74));
  EXPECT_THAT(Estimate({"policy.generation.top_p=0.9"}, {}).total, near(7.15));
}

TEST(StepEstimate, MoreGpusShareTheTrainingButNotTheLongestResponse) {
  const StepEstimate one = Estimate({});
  const StepEstimate eight = Estimate({kOneNode});
  EXPECT_GT(eight.training, one.training / 8);
  EXPECT_LT(eight.training, one.training / 6);
  EXPECT_GT(eight.generation, one.generation * 0.6);
  EXPECT_LT(Estimate({kAsync, "grpo.async_grpo.max_trajectory_age_steps=4"}).generation, one.generation * 0.7);
}

TEST(StepEstimate, ATensorGroupAcrossNodesWaitsLonger) {
  const char* const split = "policy.dtensor_cfg.tensor_parallel_size=4";
  EXPECT_GT(Estimate({"cluster={num_nodes:4,gpus_per_node:1}", split}).communication,
            2 * Estimate({"cluster.gpus_per_node=4", split}).communication);
}

TEST(StepEstimate, SeparateGeneratorsOverlapTrainingOnlyIfAsynchronous) {
  const StepEstimate in_turn = Estimate({kOneNode, kHalfGenerate});
  EXPECT_GT(in_turn.weight_transfer, 0);
  EXPECT_NEAR(in_turn.total - Estimate({kOneNode, kHalfGenerate, kAsync}).total, in_turn.scoring + in_turn.training,
              1e-6);
}

}  // namespace
}  // namespace reins
