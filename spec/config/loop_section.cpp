// How long a job runs, how large its steps are, and when and how it validates.

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>

#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr int64_t kNoLimit = std::numeric_limits<int32_t>::max();

// In a benchmark, the key under `bench` decides.
void ReadSize(const Setting& setting, int64_t& value, WholeRange range, const Setting& bench, const char* bench_key) {
  const int64_t implied = value;
  if (!bench.HasValue() || setting.IsSet()) setting.Read(value, range);
  if (bench.HasValue() && value != implied) {
    setting.Reject("in a benchmark, set " + bench[bench_key].Key() + " instead");
  }
}

void ReadLimitOrNone(const Setting& setting, int64_t& limit) {
  setting.Read(limit, {.least = -1, .most = kNoLimit});
  if (limit == 0) setting.Reject("use 1 or more, or -1 for no limit");
  if (limit < 0) limit = kNoLimit;
}

void ReadSeed(const Setting& setting, uint64_t& seed) {
  auto value = static_cast<int64_t>(seed);
  setting.Read(value, {.least = 0});
  seed = value;
}

void LimitSamples(const Setting& setting, int64_t prompts, int64_t generations) {
  if (prompts * generations > kCount.most) {
    setting.Reject(absl::StrCat(prompts, " prompts with ", generations, " responses each are more than ", kCount.most,
                                " samples at once"));
  }
}

void ReadTurns(const Setting& own, JobConfig& job) {
  const Setting turns = own["max_rollout_turns"];
  turns.Read(job.rollout.max_rollout_turns, {.least = 1, .most = kNoLimit});
  if (job.bench && job.rollout.max_rollout_turns > 1) turns.Reject("a benchmark's rollouts have one turn");
  own["max_environment_failure_rate"].Read(job.rollout.max_environment_failure_rate, kZeroToOne);
}

std::optional<EarlyStop> ReadEarlyStop(const Setting& own, const ValidationConfig& validation) {
  const Setting metric = own["stop_at_validation_metric"];
  const Setting threshold = own["stop_at_validation_threshold"];
  std::optional<std::string> name;
  metric.Read(name);
  if (!name) return std::nullopt;

  metric.ReadIndex({"accuracy", "avg_length", "pass_k"}, 0);
  if (!validation.Wanted()) metric.Reject("the job never validates; set " + own["val_period"].Key() + " too");
  if (*name == "pass_k" && validation.generations_per_prompt == 1) {
    metric.Reject("that metric needs " + own["val_num_generations_per_prompt"].Key() + " above 1");
  }
  EarlyStop stop{.metric = *name};
  threshold.Require(metric.Key() + " needs it");
  threshold.Read(stop.threshold, kAnyNumber);
  return stop;
}

void ReadWhenToValidate(const Setting& own, const JobConfig& job, ValidationConfig& config) {
  const bool has_data = !job.data.validation.empty() || std::ranges::any_of(job.data.train, [](const auto& entry) {
    return entry.split_validation_size > 0;
  });
  if (!has_data) config = {};
  own["val_period"].Read(config.period, {.least = -1});
  config.period = std::max<int64_t>(config.period, 0);
  // NeMo RL's supervised recipes leave these on when they drop their validation data.
  if (has_data || job.Generates()) {
    own["val_start_at"].Read(config.start_at, {.least = -1});
    own["val_at_start"].Read(config.at_start);
    own["val_at_end"].Read(config.at_end);
  }
  if (!config.Wanted() || has_data) return;

  const std::string name = own.Key();
  const char* flag = config.at_start ? "val_at_start" : "val_at_end";
  own[config.period > 0 ? "val_period" : flag].Reject(absl::StrCat(
      "there is no validation data. Set data.validation or data.train.split_validation_size, or add: ", name,
      ".val_period=0 ", name, ".val_at_start=false ", name, ".val_at_end=false"));
}

void ReadValidationBatches(const Setting& own, ValidationConfig& config) {
  std::optional<int64_t> batches = config.max_samples ? *config.max_samples / config.batch_size : -1;
  own["val_batches"].Read(batches, WholeRange{.least = -kCount.most, .most = kNoLimit});
  own["val_global_batch_size"].Read(config.batch_size, kCount);
  config.max_samples = batches && *batches > 0 ? std::optional(*batches * config.batch_size) : std::nullopt;
}

}  // namespace

void ReadLoop(const Setting& root, JobConfig& job) {
  const Setting own = root[AlgorithmName(job.algorithm)];
  LoopConfig& loop = job.loop;
  if (job.bench) loop.max_num_steps = job.bench->steps;
  if (job.algorithm == Algorithm::kRm) {
    ReadLimitOrNone(own["max_num_steps"], loop.max_num_steps);
  } else {
    ReadSize(own["max_num_steps"], loop.max_num_steps, kOneOrMore, root["bench"], "steps");
  }
  if (job.algorithm == Algorithm::kPpo) {
    ReadLimitOrNone(own["max_num_epochs"], loop.max_num_epochs);
  } else {
    own["max_num_epochs"].Read(loop.max_num_epochs, {.least = 1, .most = kNoLimit});
  }
  ReadSeed(own["seed"], loop.seed);
}

void ReadRolloutSizes(const Setting& root, JobConfig& job) {
  const Setting own = root[AlgorithmName(job.algorithm)];
  RolloutConfig& config = job.rollout;
  if (job.bench) {
    config.num_prompts_per_step = job.bench->workload.prompts;
    config.num_generations_per_prompt = job.bench->workload.generations;
  }
  ReadSize(own["num_prompts_per_step"], config.num_prompts_per_step, kCount, root["bench"], "prompts");
  ReadSize(own["num_generations_per_prompt"], config.num_generations_per_prompt, kCount, root["bench"], "generations");
  LimitSamples(job.bench ? root["bench.prompts"] : own["num_prompts_per_step"], config.num_prompts_per_step,
               config.num_generations_per_prompt);
  ReadTurns(own, job);
}

void ReadAsync(const Setting& own, JobConfig& job) {
  constexpr int64_t kOldest = 1000;
  const Setting async = own["async_" + own.Key()];
  if (!async["enabled"].IsOn()) return;
  if (job.rollout.dynamic_sampling) {
    own["use_dynamic_sampling"].Reject("asynchronous training draws a step's prompts ahead of time; use false, or " +
                                       async["enabled"].Key() + "=false");
  }
  const auto read_lead = [&](const Setting& setting, int64_t& steps, int64_t least) {
    setting.Read(steps, {.least = least, .most = kOldest});
    LimitSamples(setting, (1 + steps) * job.rollout.num_prompts_per_step, job.rollout.num_generations_per_prompt);
  };
  AsyncConfig config{.in_flight_weight_updates = job.cluster.generators == 0};
  read_lead(async["max_trajectory_age_steps"], config.max_trajectory_age_steps, 1);
  const Setting warmup = async["warmup_generation_lead_steps"];
  if (job.ppo.policy_training_start_step > 0 && warmup.HasValue()) {
    read_lead(warmup, config.warmup_generation_lead_steps.emplace(), config.max_trajectory_age_steps);
  }
  if (job.cluster.generators > 0) async["in_flight_weight_updates"].Read(config.in_flight_weight_updates);
  async["recompute_kv_cache_after_weight_updates"].Read(config.recompute_kv_cache_after_weight_updates);
  job.rollout.async = config;
}

void ReadValidation(const Setting& own, JobConfig& job) {
  ValidationConfig& config = job.loop.validation;
  ReadWhenToValidate(own, job, config);
  if (!job.Generates()) {
    if (config.Wanted()) ReadValidationBatches(own, config);
    return;
  }
  if (config.Wanted()) {
    own["max_val_samples"].Read(config.max_samples, kOneOrMore);
    own["val_batch_size"].Read(config.batch_size, kCount);
    own["val_num_generations_per_prompt"].Read(config.generations_per_prompt, kCount);
    LimitSamples(own["val_batch_size"], config.batch_size, config.generations_per_prompt);
  }
  config.stop_at = ReadEarlyStop(own, config);
}

void ReadEvaluation(const Setting& root, JobConfig& job) {
  // Enough to fill a decode step many times over, without holding every response of a large data set.
  constexpr int64_t kSamplesAtOnce = 4096;
  const Setting eval = root["eval"];
  const Setting tests_key = eval["num_tests_per_prompt"];
  int64_t& tests = job.loop.validation.generations_per_prompt;
  ReadSeed(eval["seed"], job.loop.seed);
  eval["metric"].ReadChoice(job.eval.metric, {{"pass@k", EvalMetric::kPassAtK}, {"cons@k", EvalMetric::kConsAtK}});
  tests_key.Read(tests, kCount);
  eval["k_value"].Read(job.eval.k_value, kCount);
  if (job.eval.k_value > tests)
    eval["k_value"].Reject(absl::StrCat("it cannot be above ", tests_key.Key(), ", ", tests));
  const Sampling& sampling = job.policy.generation.sampling;
  if (tests > 1 && (sampling.temperature == 0 || sampling.top_k == 1)) {
    tests_key.Reject("greedy responses are all the same; set generation.temperature above 0, and top_k other than 1");
  }
  if (eval["save_path"].HasValue()) job.eval.save_path = eval["save_path"].ReadOutputFolder("");

  const Setting prompts_key = root["generation.num_prompts_per_step"];
  int64_t prompts = -1;
  prompts_key.Read(prompts, {.least = -1, .most = kCount.most});
  if (prompts == 0) prompts_key.Reject("use 1 or more, or -1 to leave it to Reins");
  if (prompts < 0) prompts = std::max<int64_t>(kSamplesAtOnce / tests, 1);
  LimitSamples(prompts_key, prompts, tests);
  job.loop.validation.batch_size = prompts;
  job.rollout = {.num_prompts_per_step = prompts, .num_generations_per_prompt = tests};
  ReadTurns(eval, job);
}

}  // namespace reins::config
