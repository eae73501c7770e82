#pragma once

// The typed settings of a job that reach the engine. spec/config/ fills them from a recipe.

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "spec/generation.h"
#include "spec/parallel.h"

namespace reins {

enum class DeviceChoice : uint8_t { kAuto, kCuda, kCpu };

// kAuto is bfloat16 on a GPU and float32 on CPUs.
enum class Precision : uint8_t { kAuto, kBfloat16, kFloat32 };

struct AdamWSettings {
  double beta1 = 0.9;
  double beta2 = 0.999;
  double epsilon = 1e-8;
  std::optional<double> max_grad_norm = 1.0;
  bool decay_vectors = true;  // Megatron recipes spare biases and norm weights.
};

enum class KlEstimator : uint8_t { kK1, kK2, kK3 };

enum class ImportanceTruncation : uint8_t { kNone, kTis, kIcepop, kSequenceMask };

// loss_fn.*
struct PolicyLossSettings {
  double ratio_clip_min = 0.2;
  double ratio_clip_max = 0.2;
  std::optional<double> ratio_clip_c;
  bool token_level_loss = true;
  bool use_importance_sampling_correction = false;
  double kl_penalty = 0.01;  // In the loss: 0 if the recipe puts it in the reward.
  KlEstimator kl_estimator = KlEstimator::kK3;
  std::optional<double> kl_input_clamp = 20.0;
  std::optional<double> kl_output_clamp = 10.0;
  bool use_on_policy_kl_approximation = false;

  bool force_on_policy_ratio = false;  // Previous log-probs are the current ones, even if the batch has others.
  bool disable_ppo_ratio = false;
  bool sequence_level_importance_ratios = false;
  bool use_cispo = false;
  ImportanceTruncation truncation = ImportanceTruncation::kNone;
  double truncation_min = 0;
  double truncation_max = 0;
  double positive_example_nll_weight = 0;  // Above 0, a batch needs the reward column.
};

// value_loss_fn.*
struct ValueLossSettings {
  double scale = 1;
  std::optional<double> cliprange;  // Above 0.
};

struct SupervisedLossSettings {};

struct RewardModelLossSettings {};

// dpo.*
struct DpoLossSettings {
  double beta = 0.05;
  double preference_loss_weight = 1;
  double sft_loss_weight = 0;
  bool preference_average_log_probs = false;
  bool sft_average_log_probs = false;
};

// loss_fn.* and distillation.topk_logits_k
struct DistillationLossSettings {
  int64_t top_k = 64;
  double forward_kl_weight = 0.5;  // 1 for kl_type forward, 0 for reverse.
  bool zero_outside_topk = false;
};

// engine/engine.h says which columns each loss reads.
using LossSettings = std::variant<PolicyLossSettings, ValueLossSettings, SupervisedLossSettings, DpoLossSettings,
                                  RewardModelLossSettings, DistillationLossSettings>;

enum class LoraInit : uint8_t { kXavier, kUniform };  // Of A: Xavier normal, or Kaiming uniform. B starts at 0.

struct LoraSettings {
  int64_t rank = 8;
  double alpha = 32;
  double dropout = 0;
  bool dropout_before = false;  // dropout_position: pre.
  LoraInit init = LoraInit::kXavier;
  // Patterns, as AdaptsModule in spec/adapters.h reads them. No targets means every projection but the head.
  std::vector<std::string> target_modules;
  std::vector<std::string> exclude_modules;
};

// How one model is trained.
struct TrainingSettings {
  LossSettings loss;
  AdamWSettings optimizer;
  std::optional<LoraSettings> lora;
  bool freeze_vision_tower = false;  // The connector is trained either way.
};

// Everything that sizes and drives one worker's actors.
struct EngineSettings {
  DeviceChoice device = DeviceChoice::kAuto;
  Precision precision = Precision::kAuto;
  int64_t max_sequence_length = 512;     // Prompt and continuation together.
  int64_t max_concurrent_samples = 512;  // The most that the job generates or trains on at once.
  bool generates = true;
  bool with_reference = false;                // The policy's starting weights. A teacher comes with JobShapes instead.
  Sampling sampling;                          // Of training rollouts; the policy's log-probs follow it.
  std::optional<double> teacher_temperature;  // The policy's, unless set.
  int64_t reward_sequence_length = 0;         // The most tokens that JobShapes::reward reads of a conversation.
  uint64_t seed = 42;                         // Of new heads and adapters, and of dropout.

  std::optional<TrainingSettings> policy = TrainingSettings{};  // Unset in an evaluation, which trains nothing.
  std::optional<TrainingSettings> value;

  ModelLayouts layouts;
  // A separate generator. It trains nothing, and holds the weights that `policy` would train, to be sent new ones.
  bool mirrors_policy = false;
  // Colocated and asynchronous: responses keep their cache while the models train, which has memory of its own.
  bool trains_while_generating = false;
  bool recompute_cache_after_update = false;  // Of responses that outlast the weights which began them.

  // The memory plan chooses these unless they are set.
  std::optional<double> memory_limit_gib;     // cluster.memory_limit_gib
  std::optional<int64_t> micro_batch_tokens;  // policy.micro_batch_tokens
  std::optional<int64_t> kv_cache_tokens;     // policy.generation.kv_cache_tokens
};

}  // namespace reins
