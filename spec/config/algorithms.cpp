// The algorithms' names and defaults. The defaults are those of NeMo RL's example recipes, and the structs of
// job_config.h start as GRPO's.

#include "spec/config/algorithms.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>

#include "base/error.h"
#include "spec/config/sections.h"

namespace reins {
namespace {

void UseSupervisedDefaults(JobConfig& job) {
  job.policy.max_total_sequence_length = 1024;
  job.policy.schedule.base.weight_decay = 0.1;
  job.policy.training.optimizer.beta2 = 0.98;
  job.policy.training.optimizer.epsilon = 1e-5;
  job.policy.train_global_batch_size = job.UsesPairs() ? 128 : 32;
}

}  // namespace

const char* AlgorithmName(Algorithm algorithm) {
  const auto* found = std::ranges::find(config::kAlgorithms, algorithm, [](const auto& entry) { return entry.first; });
  REINS_CHECK(found != config::kAlgorithms.end());
  return found->second;
}

namespace config {

Algorithm ChooseAlgorithm(const Setting& root) {
  std::optional<Algorithm> filled;
  std::optional<Algorithm> empty;
  for (const auto& [algorithm, name] : kAlgorithms) {
    if (!root[name].HasValue()) {
      if (root[name].IsSet()) empty = algorithm;
    } else if (filled) {
      throw InputError(absl::StrCat("the config has both ", AlgorithmName(*filled), " and ", name,
                                    ", and a job has one algorithm; remove one, or set it to null"));
    } else {
      filled = algorithm;
    }
  }
  return filled.value_or(empty.value_or(Algorithm::kGrpo));
}

void RequireAlgorithm(const Setting& root, Algorithm chosen) {
  if (root[AlgorithmName(chosen)].IsSet() || root["bench"].HasValue()) return;
  const auto append_name = [](std::string* names, const auto& entry) { *names += entry.second; };
  throw InputError(
      absl::StrCat("the config has no section that picks an algorithm: ", absl::StrJoin(kAlgorithms, ", ", append_name),
                   ". Add one, such as grpo: {max_num_steps: 100}"));
}

JobConfig DefaultJob(Algorithm algorithm) {
  JobConfig job{.algorithm = algorithm};
  LoopConfig& loop = job.loop;
  PolicyConfig& policy = job.policy;
  if (!job.Generates()) UseSupervisedDefaults(job);
  switch (algorithm) {
    case Algorithm::kGrpo:
      loop.validation.period = 10;
      break;
    case Algorithm::kPpo:
      loop = {.max_num_epochs = 100000, .max_num_steps = 100000, .validation = {.period = 20, .at_start = true}};
      job.advantages.estimator = Estimator::kGae;
      policy.max_total_sequence_length = 16384;
      policy.schedule.base.learning_rate = 1e-6;
      policy.training.loss = PolicyLossSettings{.ratio_clip_max = 0.28, .ratio_clip_c = 10, .kl_penalty = 0};
      job.checkpointing.keep_top_k = 5;
      break;
    case Algorithm::kSft:
      loop = {.max_num_steps = 60,
              .validation = {.period = 10, .at_start = true, .max_samples = 8 * 32, .batch_size = 32}};
      break;
    case Algorithm::kDpo:
      loop = {.max_num_steps = 150,
              .validation = {.period = 25, .at_start = true, .max_samples = 8 * 8, .batch_size = 8}};
      job.checkpointing.save_period = 50;
      break;
    case Algorithm::kRm:
      loop = {.max_num_steps = -1, .validation = {.period = 16, .max_samples = std::nullopt, .batch_size = 32}};
      policy.max_total_sequence_length = 8192;
      policy.schedule.base.learning_rate = 2e-6;
      job.checkpointing.save_period = 16;
      break;
    case Algorithm::kDistillation:
      loop = {.max_num_epochs = 10,
              .max_num_steps = 1000,
              .validation = {.period = 20, .max_samples = 512, .batch_size = 64}};
      job.rollout = {.num_prompts_per_step = 128, .num_generations_per_prompt = 1};
      policy.max_total_sequence_length = 8192;
      policy.schedule.base.learning_rate = 2e-5;
      break;
    case Algorithm::kEval:
      loop = {.max_num_steps = 0, .validation = {.at_start = true, .max_samples = std::nullopt}};
      policy.max_total_sequence_length = 2048;
      job.data.shuffle = false;
      job.checkpointing.enabled = false;
      break;
  }
  return job;
}

}  // namespace config
}  // namespace reins
