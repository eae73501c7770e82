#include <absl/strings/str_cat.h>

#include "spec/config/sections.h"

namespace reins::config {
namespace {

void ReadRatio(const Setting& loss, const JobConfig& job, PolicyLossSettings& settings) {
  loss["ratio_clip_min"].Read(settings.ratio_clip_min, kZeroOrMore);
  loss["ratio_clip_max"].Read(settings.ratio_clip_max, kZeroOrMore);
  loss["ratio_clip_c"].Read(settings.ratio_clip_c, Range{.least = 1 + 1e-15, .most = kHuge, .words = " above 1"});
  loss["token_level_loss"].Read(settings.token_level_loss);
  loss["force_on_policy_ratio"].Read(settings.force_on_policy_ratio);
  loss["disable_ppo_ratio"].Read(settings.disable_ppo_ratio);
  loss["sequence_level_importance_ratios"].Read(settings.sequence_level_importance_ratios);
  loss["use_cispo"].Read(settings.use_cispo);

  if (settings.sequence_level_importance_ratios && settings.token_level_loss) {
    loss["sequence_level_importance_ratios"].Reject("GSPO needs loss_fn.token_level_loss=false");
  }
  if (settings.force_on_policy_ratio && job.policy.train_global_batch_size != job.rollout.SamplesPerStep()) {
    loss["force_on_policy_ratio"].Reject(absl::StrCat(
        "that needs one optimizer step a rollout: policy.train_global_batch_size=", job.rollout.SamplesPerStep()));
  }
  if (settings.force_on_policy_ratio && job.algorithm == Algorithm::kPpo && job.rollout.async) {
    loss["force_on_policy_ratio"].Reject("asynchronous PPO needs the previous policy's log-probs, so use false");
  }
  const auto require_for_cispo = [&](bool holds, const char* change) {
    if (settings.use_cispo && !holds) loss["use_cispo"].Reject(absl::StrCat("CISPO needs loss_fn.", change));
  };
  require_for_cispo(!settings.disable_ppo_ratio, "disable_ppo_ratio=false");
  require_for_cispo(!settings.force_on_policy_ratio, "force_on_policy_ratio=false");
  require_for_cispo(!settings.sequence_level_importance_ratios, "sequence_level_importance_ratios=false");
  require_for_cispo(!settings.ratio_clip_c, "ratio_clip_c=null");
  require_for_cispo(settings.token_level_loss, "token_level_loss=true");
}

void ReadImportanceSampling(const Setting& loss, bool async, PolicyLossSettings& settings) {
  const Setting correction = loss["use_importance_sampling_correction"];
  const Setting type = loss["truncated_importance_sampling_type"];
  const Setting most = loss["truncated_importance_sampling_ratio"];
  const Setting least = loss["truncated_importance_sampling_ratio_min"];
  settings.use_importance_sampling_correction = async;
  correction.Read(settings.use_importance_sampling_correction);
  if (async && !settings.use_importance_sampling_correction) {
    correction.Reject("asynchronous training learns from the samples of older weights, so use true");
  }
  if (!type.HasValue()) {
    if (most.HasValue()) most.Reject("set " + type.Key() + " too, to tis, icepop or seq-mask-tis");
    return;
  }
  type.ReadChoice(settings.truncation, {{"tis", ImportanceTruncation::kTis},
                                        {"icepop", ImportanceTruncation::kIcepop},
                                        {"seq-mask-tis", ImportanceTruncation::kSequenceMask}});
  if (!settings.use_importance_sampling_correction) {
    type.Reject("that needs loss_fn.use_importance_sampling_correction=true");
  }
  if (settings.truncation == ImportanceTruncation::kSequenceMask && settings.sequence_level_importance_ratios) {
    type.Reject("that needs loss_fn.sequence_level_importance_ratios=false");
  }
  most.Require(type.Key() + " needs this upper bound");
  most.Read(settings.truncation_max, kAboveZero);
  if (settings.truncation != ImportanceTruncation::kTis) least.Require(type.Key() + " needs this lower bound");
  if (least.HasValue()) least.Read(settings.truncation_min, kZeroOrMore);
  if (settings.truncation_min > settings.truncation_max) {
    least.Reject(absl::StrCat("it cannot be above ", most.Key(), ", ", settings.truncation_max));
  }
}

void MoveKlToReward(const Setting& flag, PolicyLossSettings& settings, JobConfig& job) {
  const Estimator estimator = job.advantages.estimator;
  if (estimator != Estimator::kGae && estimator != Estimator::kReinforcePlusPlus) {
    flag.Reject("only the estimators gae and reinforce_plus_plus take KL in the reward; with this one, use false");
  }
  if (job.algorithm == Algorithm::kGrpo && settings.force_on_policy_ratio && !job.rollout.seq_logprob_error_threshold) {
    flag.Reject("it needs the previous policy's log-probs, which loss_fn.force_on_policy_ratio skips");
  }
  job.advantages.reward_kl = RewardKl{.penalty = settings.kl_penalty,
                                      .estimator = settings.kl_estimator,
                                      .input_clamp = settings.kl_input_clamp,
                                      .output_clamp = settings.kl_output_clamp};
  settings.kl_penalty = 0;
}

void ReadKl(const Setting& loss, const Setting& own, PolicyLossSettings& settings, JobConfig& job) {
  loss["reference_policy_kl_penalty"].Read(settings.kl_penalty, kZeroOrMore);
  loss["reference_policy_kl_type"].ReadChoice(
      settings.kl_estimator, {{"k1", KlEstimator::kK1}, {"k2", KlEstimator::kK2}, {"k3", KlEstimator::kK3}});
  loss["kl_input_clamp_value"].Read(settings.kl_input_clamp, kAboveZero);
  loss["kl_output_clamp_value"].Read(settings.kl_output_clamp, kAboveZero);
  loss["use_on_policy_kl_approximation"].Read(settings.use_on_policy_kl_approximation);

  const Setting skip = own["skip_reference_policy_logprobs_calculation"];
  if (skip.IsOn() && settings.kl_penalty != 0) {
    skip.Reject("that needs loss_fn.reference_policy_kl_penalty=0; to keep the penalty, use false");
  }
  const Setting in_reward = loss["use_kl_in_reward"];
  if (in_reward.IsOn() && settings.kl_penalty != 0) MoveKlToReward(in_reward, settings, job);
}

void ReadPpo(const Setting& root, JobConfig& job) {
  const Setting start = root["ppo.policy_training_start_step"];
  root["ppo.ppo_epochs"].Read(job.ppo.ppo_epochs, {.least = 1, .most = 1000});
  start.Read(job.ppo.policy_training_start_step, {.least = 0});
  if (job.advantages.estimator == Estimator::kRawReward) {
    if (job.ppo.policy_training_start_step > 0) start.Reject("raw_reward has no critic to warm up, so use 0");
    return;
  }
  ValueLossSettings loss;
  root["value_loss_fn.scale"].Read(loss.scale, kZeroOrMore);
  root["value_loss_fn.cliprange"].Read(loss.cliprange, kAnyNumber);
  if (loss.cliprange && *loss.cliprange <= 0) loss.cliprange.reset();
  job.value = ReadValueModel(root["value"], job);
  job.value->training.loss = loss;
}

void ReadPolicyGradient(const Setting& root, JobConfig& job) {
  const Setting own = root[AlgorithmName(job.algorithm)];
  const Setting loss = root["loss_fn"];
  auto& settings = std::get<PolicyLossSettings>(job.policy.training.loss);
  ReadRewards(own, job);
  ReadAdvantages(own, job);
  if (job.algorithm == Algorithm::kPpo) ReadPpo(root, job);
  ReadAsync(own, job);
  ReadRatio(loss, job, settings);
  ReadImportanceSampling(loss, job.rollout.async.has_value(), settings);
  ReadKl(loss, own, settings, job);
  if (job.algorithm == Algorithm::kPpo) {
    loss["positive_example_nll_weight"].Read(settings.positive_example_nll_weight, kZeroOrMore);
  }
}

DpoLossSettings ReadDpoLoss(const Setting& dpo) {
  DpoLossSettings loss;
  dpo["reference_policy_kl_penalty"].Read(loss.beta, kZeroOrMore);
  dpo["preference_loss_weight"].Read(loss.preference_loss_weight, kZeroOrMore);
  dpo["sft_loss_weight"].Read(loss.sft_loss_weight, kZeroOrMore);
  dpo["preference_average_log_probs"].Read(loss.preference_average_log_probs);
  loss.sft_average_log_probs = loss.preference_average_log_probs;
  dpo["sft_average_log_probs"].Read(loss.sft_average_log_probs);
  return loss;
}

DistillationLossSettings ReadDistillationLoss(const Setting& root) {
  enum KlType : uint8_t { kForward, kReverse, kMixed };
  DistillationLossSettings loss;
  root["distillation.topk_logits_k"].Read(loss.top_k, kCount);
  root["loss_fn.zero_outside_topk"].Read(loss.zero_outside_topk);
  KlType type = kMixed;
  root["loss_fn.kl_type"].ReadChoice(type, {{"forward", kForward}, {"reverse", kReverse}, {"mixed", kMixed}});
  if (type == kMixed) {
    root["loss_fn.mixed_kl_weight"].Read(loss.forward_kl_weight, kZeroToOne);
  } else {
    loss.forward_kl_weight = type == kForward ? 1 : 0;
  }
  return loss;
}

}  // namespace

void ReadObjective(const Setting& root, JobConfig& job) {
  LossSettings& loss = job.policy.training.loss;
  switch (job.algorithm) {
    case Algorithm::kGrpo:
    case Algorithm::kPpo:
      ReadPolicyGradient(root, job);
      break;
    case Algorithm::kSft:
      loss = SupervisedLossSettings{};
      root["sft.only_unmask_final"].Read(job.data.only_unmask_final);
      break;
    case Algorithm::kDpo:
      loss = ReadDpoLoss(root["dpo"]);
      break;
    case Algorithm::kRm:
      loss = RewardModelLossSettings{};
      break;
    case Algorithm::kDistillation:
      loss = ReadDistillationLoss(root);
      job.teacher = ReadTeacher(root["teacher"], job.policy);
      break;
    case Algorithm::kEval:
      break;
  }
}

}  // namespace reins::config
