#include "spec/config/job_config.h"

#include <absl/strings/str_cat.h>

#include <algorithm>

#include "base/error.h"
#include "base/files.h"
#include "spec/config/expression.h"
#include "spec/config/key_check.h"
#include "spec/config/key_table.h"
#include "spec/config/recipe.h"
#include "spec/config/sections.h"
#include "spec/config/yaml.h"

namespace reins {
namespace config {
namespace {

constexpr WholeRange kOneOrMore{.least = 1};

BenchConfig ReadBench(const Setting& bench) {
  BenchConfig config;
  const Setting model = bench["model"];
  model.Require("name a folder with a config.json, or give that file's fields here");
  if (model.IsMap()) {
    config.model_config = model.ReadJsonObject();
  } else {
    const std::filesystem::path folder = model.ReadInputPath(PathKind::kFolder).value_or("");
    if (!std::filesystem::exists(folder / "config.json")) model.Reject("that is not a folder with a config.json");
    config.model_config = ReadJson(folder / "config.json").dump();
  }
  bench["prompts"].Read(config.workload.prompts, kCount);
  bench["generations"].Read(config.workload.generations, kCount);
  bench["prompt_tokens"].Read(config.workload.prompt_tokens, kCount);
  bench["median"].Read(config.workload.median, kCount);
  bench["sigma"].Read(config.workload.sigma, kZeroOrMore);
  bench["cap"].Read(config.workload.cap, kCount);
  bench["steps"].Read(config.steps, kCount);
  return config;
}

// In a benchmark, the key under `bench` decides.
void ReadSize(const Setting& setting, int64_t& value, WholeRange range, const Setting& bench, const char* bench_key) {
  const int64_t implied = value;
  if (!bench.HasValue() || setting.IsSet()) setting.Read(value, range);
  if (bench.HasValue() && value != implied)
    setting.Reject("in a benchmark, set " + bench[bench_key].Key() + " instead");
}

AdvantageConfig ReadAdvantages(const Setting& grpo) {
  const auto estimator_key = [&](const char* name) {
    return grpo["adv_estimator"][name].IsSet() ? grpo["adv_estimator"][name] : grpo[name];
  };
  AdvantageConfig config;
  estimator_key("normalize_rewards").Read(config.normalize_rewards);
  estimator_key("use_leave_one_out_baseline").Read(config.use_leave_one_out_baseline);
  grpo["advantage_clip_low"].Read(config.clip_low, kAnyNumber);
  grpo["advantage_clip_high"].Read(config.clip_high, kAnyNumber);
  if (config.clip_low && config.clip_high && *config.clip_low > *config.clip_high) {
    grpo["advantage_clip_low"].Reject(absl::StrCat("it cannot be above grpo.advantage_clip_high, ", *config.clip_high));
  }
  return config;
}

// All but validation, which depends on the data.
void ReadGrpo(const Setting& root, JobConfig& job) {
  const std::optional<BenchConfig>& bench = job.bench;
  const Setting grpo = root["grpo"];
  RolloutConfig& config = job.rollout;
  if (bench) {
    config.num_prompts_per_step = bench->workload.prompts;
    config.num_generations_per_prompt = bench->workload.generations;
    job.loop.max_num_steps = bench->steps;
  }
  ReadSize(grpo["num_prompts_per_step"], config.num_prompts_per_step, kCount, root["bench"], "prompts");
  ReadSize(grpo["num_generations_per_prompt"], config.num_generations_per_prompt, kCount, root["bench"], "generations");
  ReadSize(grpo["max_num_steps"], job.loop.max_num_steps, kOneOrMore, root["bench"], "steps");
  if (config.SamplesPerStep() > kCount.most) {
    root[bench ? "bench.prompts" : "grpo.num_prompts_per_step"].Reject(absl::StrCat(
        "with ", config.num_generations_per_prompt, " responses each, a step has more than ", kCount.most, " samples"));
  }
  grpo["max_num_epochs"].Read(job.loop.max_num_epochs, {.least = 1, .most = int64_t{1} << 31});
  auto seed = static_cast<int64_t>(job.loop.seed);
  grpo["seed"].Read(seed, {.least = 0});
  job.loop.seed = seed;
  grpo["overlong_filtering"].Read(config.overlong_filtering);
  job.advantages = ReadAdvantages(grpo);
}

std::optional<EarlyStop> ReadEarlyStop(const Setting& grpo, const ValidationConfig& validation) {
  const Setting metric = grpo["stop_at_validation_metric"];
  const Setting threshold = grpo["stop_at_validation_threshold"];
  std::optional<std::string> name;
  metric.Read(name);
  if (!name) return std::nullopt;

  metric.ReadIndex({"accuracy", "avg_length", "pass_k"}, 0);
  if (!validation.Wanted()) metric.Reject("the job never validates; set grpo.val_period too");
  if (*name == "pass_k" && validation.generations_per_prompt == 1) {
    metric.Reject("that metric needs grpo.val_num_generations_per_prompt above 1");
  }
  EarlyStop stop{.metric = *name};
  threshold.Require("grpo.stop_at_validation_metric needs it");
  threshold.Read(stop.threshold, kAnyNumber);
  return stop;
}

ValidationConfig ReadValidation(const Setting& grpo, const DataConfig& data) {
  constexpr int64_t kPeriodWithData = 10;
  const bool has_data = !data.validation.empty() || std::ranges::any_of(data.train, [](const DatasetConfig& entry) {
    return entry.split_validation_size > 0;
  });
  ValidationConfig config;
  config.period = has_data ? kPeriodWithData : 0;
  grpo["val_period"].Read(config.period, {.least = -1});
  config.period = std::max<int64_t>(config.period, 0);
  grpo["val_start_at"].Read(config.start_at, {.least = -1});
  grpo["val_at_start"].Read(config.at_start);
  grpo["val_at_end"].Read(config.at_end);
  if (config.Wanted() && !has_data) {
    const char* flag = config.at_start ? "val_at_start" : "val_at_end";
    grpo[config.period > 0 ? "val_period" : flag].Reject(
        "there is no validation data. Set data.validation or data.train.split_validation_size, or add: "
        "grpo.val_period=0 grpo.val_at_start=false grpo.val_at_end=false");
  }
  if (config.Wanted()) {
    grpo["max_val_samples"].Read(config.max_samples, kOneOrMore);
    grpo["val_batch_size"].Read(config.batch_size, kCount);
    grpo["val_num_generations_per_prompt"].Read(config.generations_per_prompt, kCount);
  }
  config.stop_at = ReadEarlyStop(grpo, config);
  return config;
}

PolicyLossSettings ReadLoss(const Setting& root, const JobConfig& job) {
  const Setting loss = root["loss_fn"];
  PolicyLossSettings settings;
  loss["reference_policy_kl_penalty"].Read(settings.kl_penalty, kZeroOrMore);
  loss["reference_policy_kl_type"].ReadChoice(
      settings.kl_estimator, {{"k1", KlEstimator::kK1}, {"k2", KlEstimator::kK2}, {"k3", KlEstimator::kK3}});
  loss["kl_input_clamp_value"].Read(settings.kl_input_clamp, kAboveZero);
  loss["kl_output_clamp_value"].Read(settings.kl_output_clamp, kAboveZero);
  loss["ratio_clip_min"].Read(settings.ratio_clip_min, kZeroOrMore);
  loss["ratio_clip_max"].Read(settings.ratio_clip_max, kZeroOrMore);
  loss["ratio_clip_c"].Read(settings.ratio_clip_c, Range{.least = 1 + 1e-15, .most = kHuge, .words = " above 1"});
  loss["token_level_loss"].Read(settings.token_level_loss);
  loss["use_importance_sampling_correction"].Read(settings.use_importance_sampling_correction);
  loss["use_on_policy_kl_approximation"].Read(settings.use_on_policy_kl_approximation);

  loss["force_on_policy_ratio"].Read(settings.force_on_policy_ratio);
  if (settings.force_on_policy_ratio && job.policy.train_global_batch_size != job.rollout.SamplesPerStep()) {
    loss["force_on_policy_ratio"].Reject(absl::StrCat(
        "that needs one optimizer step a rollout: policy.train_global_batch_size=", job.rollout.SamplesPerStep()));
  }
  const Setting skip = root["grpo.skip_reference_policy_logprobs_calculation"];
  bool skips_reference = false;
  if (skip.HasValue()) skip.Read(skips_reference);
  if (skips_reference && settings.kl_penalty != 0) skip.Reject("that needs loss_fn.reference_policy_kl_penalty=0");
  return settings;
}

LoggerConfig ReadLogger(const Setting& logger) {
  LoggerConfig config;
  config.log_dir = logger["log_dir"].ReadOutputFolder("logs");
  logger["num_val_samples_to_print"].Read(config.num_val_samples_to_print, {.least = 0});
  logger["max_sample_log_mib"].Read(config.max_sample_log_mib,
                                    {.least = 0, .most = 1e9, .words = " from 0 to a billion"});
  return config;
}

ClusterConfig ReadCluster(const Setting& cluster) {
  ClusterConfig config;
  cluster["device"].ReadChoice(
      config.device, {{"auto", DeviceChoice::kAuto}, {"cuda", DeviceChoice::kCuda}, {"cpu", DeviceChoice::kCpu}});
  cluster["num_nodes"].Read(config.num_nodes, kCount);
  cluster["gpus_per_node"].Read(config.gpus_per_node, kCount);
  cluster["memory_limit_gib"].Read(config.memory_limit_gib,
                                   Range{.least = kTiny, .most = 1e6, .words = " above 0 and at most a million"});
  return config;
}

JobConfig ReadSections(const Setting& root) {
  JobConfig job;
  if (root["bench"].HasValue()) {
    job.bench = ReadBench(root["bench"]);
  } else if (!root["grpo"].IsSet()) {
    throw InputError("the config has no section that picks an algorithm; add one, such as grpo: {max_num_steps: 100}");
  }
  ReadGrpo(root, job);
  ReadPolicy(root["policy"], job);
  job.policy.training.loss = ReadLoss(root, job);
  job.data = ReadData(root["data"], job);
  job.loop.validation = ReadValidation(root["grpo"], job.data);
  job.logger = ReadLogger(root["logger"]);
  job.cluster = ReadCluster(root["cluster"]);
  if (job.bench) {
    job.checkpointing.enabled = false;
  } else {
    job.checkpointing.checkpoint_dir = root["checkpointing.checkpoint_dir"].ReadOutputFolder("results/grpo");
    root["checkpointing.enabled"].Read(job.checkpointing.enabled);
    root["env.math.math_verify_impl"].ReadChoice(
        job.env.math_verifier,
        {{"hf_math_verify", MathVerifier::kHfMathVerify}, {"last_number", MathVerifier::kLastNumber}});
  }
  return job;
}

void EscapeAll(Json& tree) {
  if (tree.is_string()) tree = EscapeInterpolations(tree.get<std::string>());
  if (!tree.is_structured()) return;
  for (Json& child : tree) EscapeAll(child);
}

}  // namespace
}  // namespace config

const char* AlgorithmName(Algorithm algorithm) {
  return config::AlgorithmSections()[static_cast<size_t>(algorithm)].c_str();
}

bool JobConfig::NeedsReference() const {
  const auto* loss = std::get_if<PolicyLossSettings>(&policy.training.loss);
  return algorithm == Algorithm::kDpo || (Trains() && loss != nullptr && (loss->kl_penalty != 0 || advantages.reward_kl));
}

JobConfig ReadJobConfig(const config::Recipe& recipe) {
  const config::Setting root(recipe);
  const std::vector<config::KeyPath> idle = config::IdleSections(root["policy"]);
  config::CheckKeys(recipe, idle);
  JobConfig job = config::ReadSections(root);
  job.keys_without_effect = config::KeysWithoutEffect(recipe, idle, root.KeysRead());

  Json resolved = root.Completed();
  config::EscapeAll(resolved);
  job.resolved_json = resolved.dump(2);
  job.resolved_yaml = config::ToYaml(resolved);
  return job;
}

JobConfig LoadJobConfig(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  return ReadJobConfig(config::Recipe::Load(file, overrides));
}

JobConfig ParseJobConfig(std::string_view text, const std::vector<std::string>& overrides) {
  return ReadJobConfig(config::Recipe::Parse(text, overrides));
}

EngineSettings MakeEngineSettings(const JobConfig& config) {
  const ValidationConfig& validation = config.loop.validation;
  const int64_t validation_prompts =
      validation.Wanted() ? std::min(validation.batch_size, validation.max_samples.value_or(validation.batch_size)) : 0;
  return {
      .device = config.cluster.device,
      .precision = config.policy.precision,
      .max_sequence_length = config.policy.max_total_sequence_length,
      .max_concurrent_samples =
          std::max(config.rollout.SamplesPerStep(), validation_prompts * validation.generations_per_prompt),
      .with_reference = config.NeedsReference(),
      .sampling = config.policy.generation.sampling,
      .policy = config.policy.training,
      .memory_limit_gib = config.cluster.memory_limit_gib,
      .micro_batch_tokens = config.policy.micro_batch_tokens,
      .kv_cache_tokens = config.policy.generation.kv_cache_tokens,
  };
}

}  // namespace reins
