// What each worker's engine is told of a job.

#include <algorithm>

#include "base/arithmetic.h"
#include "spec/config/env_config.h"
#include "spec/config/job_layout.h"

namespace reins {
namespace {

int64_t ValidationRowsAtOnce(const ValidationConfig& validation) {
  if (!validation.Wanted()) return 0;
  return std::min(validation.batch_size, validation.max_samples.value_or(validation.batch_size));
}

// A prompt's responses stay together.
int64_t MostGeneratedByOne(const JobConfig& job, int64_t tensor_groups) {
  const RolloutConfig& rollout = job.rollout;
  const ValidationConfig& validation = job.loop.validation;
  int64_t prompts = rollout.num_prompts_per_step;
  if (rollout.dynamic_sampling) prompts = std::max(prompts, rollout.dynamic_sampling->prompts_per_batch);
  if (rollout.async) {
    prompts *= 1 + rollout.async->warmup_generation_lead_steps.value_or(rollout.async->max_trajectory_age_steps);
  }
  // A validation is submitted whole, so a small val_batch_size need not keep decode steps small.
  constexpr int64_t kEnoughRows = 1024;
  const int64_t whole =
      validation.Wanted() ? std::min(validation.max_samples.value_or(0), kEnoughRows * tensor_groups) : 0;
  return std::max(
      CeilDiv(prompts, tensor_groups) * rollout.num_generations_per_prompt,
      CeilDiv(std::max(ValidationRowsAtOnce(validation), whole), tensor_groups) * validation.generations_per_prompt);
}

int64_t MostTrainedByOne(const JobConfig& job, const ModelLayouts& layouts) {
  const int64_t replicas = std::min({layouts.policy.data, job.value ? layouts.value.data : layouts.policy.data,
                                     job.teacher ? layouts.teacher.data : layouts.policy.data});
  if (job.Generates()) return CeilDiv(job.RowsPerStep(), replicas) * job.rollout.num_generations_per_prompt;
  const int64_t rows = std::max(job.RowsPerStep(), ValidationRowsAtOnce(job.loop.validation));
  return CeilDiv(rows, replicas) * (job.UsesPairs() ? 2 : 1);
}

EngineSettings SharedSettings(const JobConfig& config) {
  const std::optional<AsyncConfig>& async = config.rollout.async;
  return {
      .device = config.cluster.device,
      .precision = config.policy.precision,
      .max_sequence_length = config.policy.max_total_sequence_length,
      .sampling = config.policy.generation.sampling,
      .seed = config.loop.seed,
      .policy = config.Trains() ? std::optional(config.policy.training) : std::nullopt,
      .recompute_cache_after_update = async && async->recompute_kv_cache_after_weight_updates,
      .memory_limit_gib = config.cluster.memory_limit_gib,
      .micro_batch_tokens = config.policy.micro_batch_tokens,
      .kv_cache_tokens = config.policy.generation.kv_cache_tokens,
  };
}

}  // namespace

EngineSettings TrainerSettings(const JobConfig& config, const JobLayout& layout) {
  EngineSettings settings = SharedSettings(config);
  settings.layouts = layout.trainers;
  settings.generates = config.Generates() && config.cluster.generators == 0;
  settings.trains_while_generating = settings.generates && config.rollout.async;
  settings.with_reference = config.NeedsReference();
  if (config.teacher) settings.teacher_temperature = config.teacher->temperature;
  if (config.value) settings.value = config.value->training;
  if (const auto* reward = FindEnvironment<RewardModelEnvConfig>(config)) {
    settings.reward_sequence_length = reward->max_model_len;
  }
  settings.max_concurrent_samples =
      std::max(MostTrainedByOne(config, layout.trainers),
               settings.generates ? MostGeneratedByOne(config, layout.trainers.policy.TensorGroups()) : 0);
  return settings;
}

EngineSettings GeneratorSettings(const JobConfig& config, const JobLayout& layout) {
  EngineSettings settings = SharedSettings(config);
  const ParallelLayout group{.tensor = layout.generator_tensor};
  settings.layouts = {.policy = group, .value = group, .teacher = group};
  settings.mirrors_policy = true;
  // Half of the groups may be lost or scaled away before the rest make samples wait for a row.
  const int64_t surviving = std::max<int64_t>(config.cluster.generators / layout.generator_tensor / 2, 1);
  settings.max_concurrent_samples = MostGeneratedByOne(config, surviving);
  return settings;
}

}  // namespace reins
