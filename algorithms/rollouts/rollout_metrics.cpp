#include "algorithms/rollouts/rollout_metrics.h"

#include <algorithm>
#include <array>

#include "algorithms/rollouts/advantages.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/summary.h"
#include "environments/math/judges.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

// What a validation reports under the same names as a step.
constexpr std::array kSharedWithSteps{"truncation_rate", "num_overlong_prompts", "num_environment_failures",
                                      "avg_turns_per_sample", "max_turns_reached_rate"};

std::string EnvironmentReward(const std::string& name) { return "env/" + name + "/reward"; }

// The means of the reward, of its parts and, if the job has several, of each environment's.
Metrics RewardMetrics(const Rollout& rollout, const JobConfig& config) {
  const Batch& batch = rollout.batch;
  Metrics metrics{{"reward", MeanReward(rollout, column::kReward, rollout.replies.size())}};
  for (const std::string& part : RewardParts(batch)) metrics[part] = MeanReward(rollout, part, rollout.replies.size());
  if (config.environments.size() < 2) return metrics;
  std::map<std::string, Summary> by_environment;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    if (rollout.replies[i].Failed()) continue;
    const std::string& name = rollout.prompts[batch.samples[i].prompt].row->source->env_name;
    by_environment[name].Add(batch.per_sample.at(column::kReward)[i]);
  }
  for (const auto& [name, rewards] : by_environment) metrics[EnvironmentReward(name)] = rewards.Mean();
  return metrics;
}

Metrics ConversationMetrics(const Rollout& rollout) {
  const Batch& batch = rollout.batch;
  Summary prompt_length;
  Summary length;
  Summary generated;
  Summary turns;
  Summary truncated;
  Summary natural;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    const Reply& reply = rollout.replies[i];
    prompt_length.Add(static_cast<double>(batch.prompts[batch.samples[i].prompt].size()));
    length.Add(static_cast<double>(batch.samples[i].tokens.size()));
    generated.Add(static_cast<double>(reply.generated_tokens));
    turns.Add(static_cast<double>(reply.turns));
    truncated.Add(reply.truncated ? 1 : 0);
    natural.Add(reply.ending == Ending::kTerminated && !reply.truncated ? 1 : 0);
  }
  const auto ended_by = [&](Ending ending) {
    return static_cast<double>(std::ranges::count(rollout.replies, ending, &Reply::ending));
  };
  return {
      {"mean_prompt_length", prompt_length.Mean()},
      {"mean_gen_tokens_per_sample", generated.Mean()},
      {"max_gen_tokens_per_sample", generated.max},
      {"mean_env_tokens_per_sample", length.Mean() - generated.Mean()},
      {"mean_total_tokens_per_sample", length.Mean()},
      {"total_num_tokens", prompt_length.sum + length.sum},
      {"total_turns", turns.sum},
      {"avg_turns_per_sample", turns.Mean()},
      {"max_turns_per_sample", turns.max},
      {"max_turns_reached_rate", ended_by(Ending::kTurnLimit) / static_cast<double>(batch.samples.size())},
      {"truncation_rate", truncated.Mean()},
      {"natural_termination_rate", natural.Mean()},
      {"num_environment_failures", ended_by(Ending::kFailure)},
      {"num_overlong_prompts", static_cast<double>(std::ranges::count(rollout.prompts, true, &Prompt::overlong))},
  };
}

}  // namespace

double MeanReward(const Rollout& rollout, const std::string& column, size_t samples) {
  const std::vector<float>& values = rollout.batch.per_sample.at(column);
  Summary graded;
  for (size_t i = 0; i < samples; ++i) {
    if (!rollout.replies[i].Failed()) graded.Add(values[i]);
  }
  return graded.Mean();
}

Metrics RolloutMetrics(const Rollout& rollout, const JobConfig& config) {
  Metrics metrics = RewardMetrics(rollout, config);
  metrics.merge(ConversationMetrics(rollout));
  return metrics;
}

Metrics AgeMetrics(const Rollout& rollout) {
  Summary ages;
  for (const Reply& reply : rollout.replies) {
    if (reply.stop_reason) ages.Add(static_cast<double>(reply.age));
  }
  return {{"avg_trajectory_age", ages.Mean()}, {"max_trajectory_age", ages.max}};
}

Metrics ValidationMetrics(const Rollout& rollout, const JobConfig& config) {
  Metrics metrics = RewardMetrics(rollout, config);
  const Metrics rest = ConversationMetrics(rollout);
  metrics.insert({{"accuracy", metrics.extract("reward").mapped()},
                  {"avg_length", rest.at("mean_gen_tokens_per_sample")},
                  {"num_samples", static_cast<double>(rollout.replies.size())}});
  for (const char* name : kSharedWithSteps) metrics[name] = rest.at(name);
  if (rollout.group_size > 1) {
    const std::vector<float>& rewards = rollout.batch.per_sample.at(column::kReward);
    Summary solved;
    for (auto group = rewards.begin(); group != rewards.end(); group += rollout.group_size) {
      solved.Add(*std::max_element(group, group + rollout.group_size) > 0 ? 1 : 0);
    }
    metrics["pass_k"] = solved.Mean();
  }
  return metrics;
}

std::vector<std::string> ValidationMetricNames(const JobConfig& config) {
  std::vector<std::string> names{"accuracy", "avg_length", "num_samples"};
  names.insert(names.end(), kSharedWithSteps.begin(), kSharedWithSteps.end());
  if (config.loop.validation.generations_per_prompt > 1) names.emplace_back("pass_k");
  if (FindEnvironment<MathMultiRewardEnvConfig>(config) != nullptr) {
    names.insert(names.end(), {kCorrectnessPart, kFormatPart, kIntegerPart});
  }
  if (config.environments.size() > 1) {
    for (const auto& [name, environment] : config.environments) names.push_back(EnvironmentReward(name));
  }
  // Only its answers tell what parts the user's own reward has.
  if (const auto& ranking = config.checkpointing.metric;
      ranking && HasUsersEnvironment(config) && ranking->logged_name.starts_with("validation/reward/")) {
    names.push_back(ranking->logged_name.substr(ranking->logged_name.find('/') + 1));
  }
  return names;
}

Metrics AdvantageMetrics(const Batch& batch, const LossMask& mask) {
  const std::vector<float>& advantages = batch.per_token.at(column::kAdvantage);
  Summary summary;
  mask.ForEach([&](int64_t t) { summary.Add(advantages[t]); });
  return {{"advantages/mean", summary.Mean()}, {"advantages/min", summary.min}, {"advantages/max", summary.max}};
}

Metrics GroupMetrics(const Batch& batch, const AdvantageConfig& config) {
  const std::vector<float>& advantages = batch.per_token.at(column::kAdvantage);
  const std::vector<float> baselines =
      GroupAdvantages(batch.per_sample.at(column::kReward), batch.samples, config, FailedSamples(batch)).baselines;
  const auto samples = static_cast<double>(baselines.size());
  const auto zeros = static_cast<double>(std::ranges::count(baselines, 0.0F));
  const auto ones = static_cast<double>(std::ranges::count(baselines, 1.0F));
  double sum = 0;
  LossMask(batch, /*masked_samples_too=*/true).ForEach([&](int64_t t) { sum += advantages[t]; });
  return {{"advantages/sum", sum},
          {"baseline_reward/pct_0", 100 * zeros / samples},
          {"baseline_reward/pct_1", 100 * ones / samples},
          {"baseline_reward/pct_mixed", 100 * (samples - zeros - ones) / samples}};
}

}  // namespace reins
