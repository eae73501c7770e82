// What GRPO and PPO make of rewards: scaling, shaping, filtering and advantages.

#include <absl/strings/str_cat.h>

#include <cmath>

#include "spec/config/env_config.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

RewardScaling ReadScaling(const Setting& scaling) {
  RewardScaling config;
  scaling["source_min"].Read(config.source_min, kAnyNumber);
  scaling["source_max"].Read(config.source_max, kAnyNumber);
  scaling["target_min"].Read(config.target_min, kAnyNumber);
  scaling["target_max"].Read(config.target_max, kAnyNumber);
  if (config.source_min >= config.source_max) {
    scaling["source_max"].Reject(absl::StrCat("it must be above source_min, ", config.source_min));
  }
  return config;
}

void ReadShaping(const Setting& shaping, JobConfig& job) {
  shaping["stop_properly_penalty_coef"].Read(job.rollout.stop_properly_penalty_coef, kZeroToOne);
  if (job.rollout.stop_properly_penalty_coef) return;
  OverlongPenalty config{.max_response_length = job.policy.max_total_sequence_length};
  shaping["max_response_length"].Read(config.max_response_length, kCount);
  shaping["overlong_buffer_length"].Read(config.buffer_length, kCount);
  shaping["overlong_buffer_penalty"].Read(config.penalty, kZeroOrMore);
  job.rollout.overlong_penalty = config;
}

std::optional<DynamicSampling> ReadDynamicSampling(const Setting& own, const JobConfig& job) {
  const Setting enabled = own["use_dynamic_sampling"];
  if (!enabled.IsOn()) return std::nullopt;
  const Setting multiplier_key = own["batch_multiplier"];
  double multiplier = 1;
  multiplier_key.Read(multiplier, kAboveZero);
  const RolloutConfig& rollout = job.rollout;
  if (job.bench) enabled.Reject("a benchmark's steps have a fixed size");
  if (rollout.num_generations_per_prompt < 2) {
    enabled.Reject("it keeps groups whose rewards differ, so " + own["num_generations_per_prompt"].Key() +
                   " must be 2 or more");
  }
  const double prompts = std::floor(static_cast<double>(rollout.num_prompts_per_step) * multiplier);
  if (prompts < 1 || prompts * static_cast<double>(rollout.num_generations_per_prompt) > kCount.most) {
    multiplier_key.Reject(absl::StrCat("a batch must have at least one prompt, and at most ", kCount.most, " samples"));
  }
  DynamicSampling config{.prompts_per_batch = static_cast<int64_t>(prompts)};
  const Setting batches = own["dynamic_sampling_max_gen_batches"];
  batches.Read(config.max_gen_batches, kCount);
  if ((config.max_gen_batches + 1) * config.prompts_per_batch < rollout.num_prompts_per_step) {
    batches.Reject(absl::StrCat("so few batches of ", config.prompts_per_batch, " prompts can never fill a step"));
  }
  return config;
}

std::vector<double> ReadRewardWeights(const Setting& estimator, const JobConfig& job) {
  constexpr size_t kParts = 3;
  // Only their replies tell what parts these have.
  const bool own =
      FindEnvironment<CommandEnvConfig>(job) != nullptr || FindEnvironment<ServiceEnvConfig>(job) != nullptr;
  if (!own && FindEnvironment<MathMultiRewardEnvConfig>(job) == nullptr) {
    estimator["name"].Reject(
        "that needs a reward with several parts: your own, or data.default.env_name=math_multi_reward");
  }
  for (const auto& [name, environment] : job.environments) {
    const auto* command = std::get_if<CommandEnvConfig>(&environment->kind);
    if (command == nullptr || !command->python || command->python->weights.empty()) continue;
    estimator["name"].Reject(absl::StrCat("it normalises each part, which would undo env.", name,
                                          ".weights; move them to ", estimator["reward_weights"].Key()));
  }
  std::vector<double> weights;
  for (const Setting& item : estimator["reward_weights"].Items()) item.Read(weights.emplace_back(), kAnyNumber);
  if (!own && estimator["reward_weights"].HasValue() && weights.size() != kParts) {
    estimator["reward_weights"].Reject("use three numbers, for correctness, format and integer");
  }
  return weights;
}

void ReadGroupEstimator(const Setting& grpo, const JobConfig& job, AdvantageConfig& config) {
  const Setting estimator = grpo["adv_estimator"];
  estimator["name"].ReadChoice(
      config.estimator,
      {{"grpo", Estimator::kGrpo}, {"gdpo", Estimator::kGdpo}, {"reinforce_plus_plus", Estimator::kReinforcePlusPlus}});
  if (config.estimator == Estimator::kReinforcePlusPlus) {
    estimator["minus_baseline"].Read(config.minus_baseline);
    return;
  }
  const auto key = [&](const char* name) { return estimator[name].IsSet() ? estimator[name] : grpo[name]; };
  key("normalize_rewards").Read(config.normalize_rewards);
  key("use_leave_one_out_baseline").Read(config.use_leave_one_out_baseline);
  if (config.estimator == Estimator::kGdpo) config.reward_weights = ReadRewardWeights(estimator, job);
}

GaeConfig ReadGae(const Setting& estimator) {
  GaeConfig config;
  const auto lambda = [&](const char* name) { return estimator[estimator[name].HasValue() ? name : "gae_lambda"]; };
  estimator["gae_gamma"].Read(config.gamma, kZeroToOne);
  estimator["length_adaptive_alpha"].Read(config.length_adaptive_alpha, kZeroOrMore);
  lambda("gae_lambda_value").Read(config.lambda_value, kZeroToOne);
  if (config.length_adaptive_alpha == 0) lambda("gae_lambda_policy").Read(config.lambda_policy, kZeroToOne);
  return config;
}

}  // namespace

void ReadRewards(const Setting& own, JobConfig& job) {
  RolloutConfig& config = job.rollout;
  if (own["reward_scaling.enabled"].IsOn()) config.reward_scaling = ReadScaling(own["reward_scaling"]);
  if (own["reward_shaping.enabled"].IsOn()) ReadShaping(own["reward_shaping"], job);
  config.dynamic_sampling = ReadDynamicSampling(own, job);
  own["overlong_filtering"].Read(config.overlong_filtering);
  own["seq_logprob_error_threshold"].Read(
      config.seq_logprob_error_threshold,
      Range{.least = 1, .most = kHuge, .words = " that is 1 or more, since no sample's error is below 1"});
}

void ReadAdvantages(const Setting& own, JobConfig& job) {
  AdvantageConfig& config = job.advantages;
  if (job.algorithm == Algorithm::kGrpo) {
    ReadGroupEstimator(own, job, config);
  } else {
    const Setting estimator = own["adv_estimator"];
    estimator["name"].ReadChoice(config.estimator, {{"gae", Estimator::kGae}, {"raw_reward", Estimator::kRawReward}});
    estimator["normalize_advantages"].Read(config.normalize_advantages);
    if (config.estimator == Estimator::kGae) config.gae = ReadGae(estimator);
  }
  own["advantage_clip_low"].Read(config.clip_low, kAnyNumber);
  own["advantage_clip_high"].Read(config.clip_high, kAnyNumber);
  if (config.clip_low && config.clip_high && *config.clip_low > *config.clip_high) {
    own["advantage_clip_low"].Reject(
        absl::StrCat("it cannot be above ", own["advantage_clip_high"].Key(), ", ", *config.clip_high));
  }
}

}  // namespace reins::config
