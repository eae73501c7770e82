#include "algorithms/rollout_metrics.h"

#include <algorithm>
#include <cmath>

namespace reins {
namespace {

// All are 0 until something is added.
struct Summary {
  double count = 0;
  double sum = 0;
  double min = 0;
  double max = 0;

  void Add(double value) {
    min = count == 0 ? value : std::min(min, value);
    max = count == 0 ? value : std::max(max, value);
    sum += value;
    ++count;
  }

  double Mean() const { return count == 0 ? 0 : sum / count; }
};

}  // namespace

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
    for (const auto& [name, part] : reply.feedback.reward_parts) metrics[name] += part / samples;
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

Metrics ValidationMetrics(const Rollout& rollout) {
  const Metrics all = RolloutMetrics(rollout);
  Metrics metrics{{"accuracy", all.at("reward")},
                  {"avg_length", all.at("mean_gen_tokens_per_sample")},
                  {"truncation_rate", all.at("truncation_rate")},
                  {"num_overlong_prompts", all.at("num_overlong_prompts")},
                  {"num_samples", static_cast<double>(rollout.replies.size())}};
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

Metrics AdvantageMetrics(const Batch& batch, const Advantages& advantages) {
  const std::vector<float>& token_mask = batch.per_token.at(column::kTokenMask);
  const std::vector<float>& clipped = batch.per_token.at(column::kAdvantage);
  Summary per_token;
  for (size_t t = 0; t < clipped.size(); ++t) {
    if (token_mask[t] != 0) per_token.Add(clipped[t]);
  }
  double sum = 0;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    sum += advantages.values[i] * static_cast<double>(batch.samples[i].tokens.size());
  }
  const auto samples = static_cast<double>(advantages.baselines.size());
  const auto zeros = static_cast<double>(std::ranges::count(advantages.baselines, 0.0F));
  const auto ones = static_cast<double>(std::ranges::count(advantages.baselines, 1.0F));
  return {{"advantages/mean", per_token.Mean()},
          {"advantages/min", per_token.min},
          {"advantages/max", per_token.max},
          {"advantages/sum", sum},
          {"baseline_reward/pct_0", 100 * zeros / samples},
          {"baseline_reward/pct_1", 100 * ones / samples},
          {"baseline_reward/pct_mixed", 100 * (samples - zeros - ones) / samples}};
}

Metrics MismatchMetrics(const Batch& batch) {
  const std::vector<float>& token_mask = batch.per_token.at(column::kTokenMask);
  const std::vector<float>& generation = batch.per_token.at(column::kGenerationLogProb);
  const std::vector<float>& previous = batch.per_token.at(column::kPreviousLogProb);
  const std::vector<int64_t> offsets = batch.TokenOffsets();
  Summary errors;
  for (size_t i = 0; i < batch.samples.size(); ++i) {
    if (batch.per_sample.at(column::kSampleMask)[i] == 0) continue;
    Summary error;
    for (int64_t t = offsets[i]; t < offsets[i + 1]; ++t) {
      if (token_mask[t] != 0) error.Add(std::exp(std::abs(generation[t] - previous[t])));
    }
    if (error.count > 0) errors.Add(error.Mean());
  }
  return {{"min_seq_mult_prob_error", errors.min},
          {"mean_seq_mult_prob_error", errors.Mean()},
          {"max_seq_mult_prob_error", errors.max}};
}

}  // namespace reins
