#include "algorithms/rollouts/step_samples.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "algorithms/rollouts/rewards.h"
#include "algorithms/rollouts/rollout_metrics.h"
#include "algorithms/summary.h"
#include "base/error.h"

namespace reins {
namespace {

std::string Notice(const Rollout& rollout, const RolloutSource& source, const RolloutConfig& config) {
  if (std::string overlong = source.OverlongNotice(rollout); !overlong.empty() || !config.reward_scaling)
    return overlong;
  const RewardScaling& scaling = *config.reward_scaling;
  for (const Reply& reply : rollout.replies) {
    const double reward = reply.feedback.reward;
    if (reply.Failed() || (reward >= scaling.source_min && reward <= scaling.source_max)) continue;
    return absl::StrCat("A reward of ", reward, " lies outside reward_scaling's source range, ", scaling.source_min,
                        " to ", scaling.source_max, ". Such rewards are clamped to it");
  }
  return "";
}

// The others have advantages of 0, and would only thin out the step.
std::vector<size_t> GroupsWhoseRewardsDiffer(const Rollout& rollout) {
  const std::span<const float> rewards = rollout.batch.per_sample.at(column::kReward);
  std::vector<size_t> groups;
  for (size_t group = 0; group < rollout.prompts.size(); ++group) {
    Summary graded;
    for (size_t i = group * rollout.group_size; i < (group + 1) * rollout.group_size; ++i) {
      if (!rollout.replies[i].Failed()) graded.Add(rewards[i]);
    }
    if (graded.min < graded.max) groups.push_back(group);
  }
  return groups;
}

std::string Shortfall(const RolloutConfig& config, size_t useful, size_t drawn) {
  return absl::StrCat("dynamic sampling needs ", config.num_prompts_per_step,
                      " prompts whose rewards differ, but only ", useful, " of ", drawn,
                      " had them. The model gets nearly all of them right, or nearly all wrong");
}

// Lengths and endings describe all that was drawn, and sizes what is trained on.
Metrics DynamicSamplingMetrics(const Rollout& drawn, const Rollout& kept, const JobConfig& job) {
  Metrics metrics = RolloutMetrics(drawn, job);
  const Metrics of_kept = RolloutMetrics(kept, job);
  metrics["reward"] = MeanReward(drawn, column::kReward, kept.replies.size());
  metrics["filtered_reward"] = of_kept.at("reward");
  for (const char* size : {"total_num_tokens", "mean_prompt_length"}) metrics[size] = of_kept.at(size);
  return metrics;
}

std::optional<StepSamples> DrawDynamically(const JobConfig& job, int64_t most_extra_batches, RolloutSource& source,
                                           int64_t step, DataCursor& data, Timings& timings) {
  const RolloutConfig& config = job.rollout;
  const auto wanted = static_cast<size_t>(config.num_prompts_per_step);
  Rollout drawn;
  std::vector<size_t> useful;
  int64_t batches = 0;
  for (; useful.size() < wanted; ++batches) {
    if (batches > most_extra_batches) {
      throw Error(Shortfall(config, useful.size(), drawn.prompts.size()) +
                  ". Raise dynamic_sampling_max_gen_batches or batch_multiplier, or choose other data");
    }
    std::optional<Rollout> next = source.ForTraining(step, data, timings, /*first_group=*/drawn.prompts.size());
    if (!next && step == 1) {
      throw Error("the data ended before the first step: " + Shortfall(config, useful.size(), drawn.prompts.size()) +
                  ". Raise max_num_epochs, or choose other data");
    }
    if (!next) return std::nullopt;

    Rollout& batch = *next;
    ScaleRewards(batch.batch, config);
    // Before shaping, so that length alone does not make a group worth keeping.
    for (const size_t group : GroupsWhoseRewardsDiffer(batch)) useful.push_back(drawn.prompts.size() + group);
    ShapeRewards(batch, config);
    std::vector<size_t> all(batch.prompts.size());
    std::iota(all.begin(), all.end(), 0);
    drawn.Append(batch, all);
  }

  Rollout kept;
  kept.Append(drawn, std::span(useful).first(wanted));
  Metrics metrics = DynamicSamplingMetrics(drawn, kept, job);
  metrics["dynamic_sampling_num_gen_batches"] = static_cast<double>(batches);
  metrics["dynamic_sampling_num_discarded_valid_samples"] =
      static_cast<double>((useful.size() - wanted) * kept.group_size);
  MaskTruncated(kept, config);
  return StepSamples{std::make_shared<Rollout>(std::move(kept)), std::move(metrics), Notice(drawn, source, config)};
}

}  // namespace

std::optional<StepSamples> DrawSamples(const JobConfig& job, RolloutSource& source, int64_t step, DataCursor& data,
                                       Timings& timings) {
  const RolloutConfig& config = job.rollout;
  if (config.dynamic_sampling) {
    return DrawDynamically(job, config.dynamic_sampling->max_gen_batches, source, step, data, timings);
  }
  std::optional<Rollout> rollout = source.ForTraining(step, data, timings);
  if (!rollout) return std::nullopt;
  const auto trained = std::make_shared<Rollout>(std::move(*rollout));
  ScaleRewards(trained->batch, config);
  ShapeRewards(*trained, config);
  MaskTruncated(*trained, config);
  Metrics metrics = RolloutMetrics(*trained, job);
  if (config.async) metrics.merge(AgeMetrics(*trained));
  return StepSamples{trained, std::move(metrics), Notice(*trained, source, config)};
}

}  // namespace reins
