#include "algorithms/rollouts/rollout_metrics.h"

#include <algorithm>
#include <numeric>

#include "algorithms/logs/summary.h"
#include "algorithms/rollouts/advantages.h"
#include "environments/math/judges.h"

namespace reins {

Metrics RolloutMetrics(const Rollout& rollout) {
  const Batch& batch = rollout.batch;
  const auto samples = static_cast<double>(batch.samples.size());
  Summary reward;
  Summary prompt_length;
  Summary length;
  double turns = 0;
  double truncated = 0;
  Metrics metrics;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    const Reply& reply = rollout.replies[i];
    reward.Add(batch.per_sample.at(column::kReward)[i]);
    prompt_length.Add(static_cast<double>(batch.prompts[batch.samples[i].prompt].size()));
    length.Add(static_cast<double>(batch.samples[i].tokens.size()));
    turns += reply.stop_reason ? 1 : 0;
    truncated += reply.Truncated() ? 1 : 0;
  }
  for (const std::string& part : RewardParts(batch)) {
    const std::vector<float>& values = batch.per_sample.at(part);
    metrics[part] = std::accumulate(values.begin(), values.end(), 0.0) / samples;
  }
  metrics.insert({
      {"reward", reward.Mean()},
      {"mean_prompt_length", prompt_length.Mean()},
      {"mean_gen_tokens_per_sample", length.Mean()},
      {"max_gen_tokens_per_sample", length.max},
      {"mean_env_tokens_per_sample", 0},
      {"mean_total_tokens_per_sample", length.Mean()},
      {"total_num_tokens", prompt_length.sum + length.sum},
      {"total_turns", turns},
      {"avg_turns_per_sample", turns / samples},
      {"max_turns_per_sample", std::min(turns, 1.0)},
      {"max_turns_reached_rate", 0},
      {"truncation_rate", truncated / samples},
      {"natural_termination_rate", (turns - truncated) / samples},
      {"num_overlong_prompts", static_cast<double>(std::ranges::count(rollout.prompts, true, &Prompt::overlong))},
  });
  return metrics;
}

Metrics AgeMetrics(const Rollout& rollout) {
  Summary ages;
  for (const Reply& reply : rollout.replies) {
    if (reply.stop_reason) ages.Add(static_cast<double>(reply.age));
  }
  return {{"avg_trajectory_age", ages.Mean()}, {"max_trajectory_age", ages.max}};
}

Metrics ValidationMetrics(const Rollout& rollout) {
  const Metrics all = RolloutMetrics(rollout);
  Metrics metrics{{"accuracy", all.at("reward")},
                  {"avg_length", all.at("mean_gen_tokens_per_sample")},
                  {"truncation_rate", all.at("truncation_rate")},
                  {"num_overlong_prompts", all.at("num_overlong_prompts")},
                  {"num_samples", static_cast<double>(rollout.replies.size())}};
  for (const std::string& part : RewardParts(rollout.batch)) metrics[part] = all.at(part);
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
  std::vector<std::string> names{"accuracy", "avg_length", "truncation_rate", "num_overlong_prompts", "num_samples"};
  if (config.loop.validation.generations_per_prompt > 1) names.emplace_back("pass_k");
  if (config.env.kind == EnvironmentKind::kMathMultiReward) {
    names.insert(names.end(), {kCorrectnessPart, kFormatPart, kIntegerPart});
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
      GroupAdvantages(batch.per_sample.at(column::kReward), batch.samples, config).baselines;
  const auto samples = static_cast<double>(baselines.size());
  const auto zeros = static_cast<double>(std::ranges::count(baselines, 0.0F));
  const auto ones = static_cast<double>(std::ranges::count(baselines, 1.0F));
  return {{"advantages/sum", std::accumulate(advantages.begin(), advantages.end(), 0.0)},
          {"baseline_reward/pct_0", 100 * zeros / samples},
          {"baseline_reward/pct_1", 100 * ones / samples},
          {"baseline_reward/pct_mixed", 100 * (samples - zeros - ones) / samples}};
}

}  // namespace reins
