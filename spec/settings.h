#pragma once

// The typed settings of a job that reach the engine. spec/config/ fills them from a recipe.

#include <cstdint>
#include <optional>

#include "spec/generation.h"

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

// loss_fn.*
struct PolicyLossSettings {
  double ratio_clip_min = 0.2;
  double ratio_clip_max = 0.2;
  std::optional<double> ratio_clip_c;
  bool token_level_loss = true;
  bool use_importance_sampling_correction = false;
  double kl_penalty = 0.01;
  KlEstimator kl_estimator = KlEstimator::kK3;
  std::optional<double> kl_input_clamp = 20.0;
  std::optional<double> kl_output_clamp = 10.0;
  bool use_on_policy_kl_approximation = false;
};

// Everything that sizes and drives one worker's policy, generation and reference actors.
struct EngineSettings {
  DeviceChoice device = DeviceChoice::kAuto;
  Precision precision = Precision::kAuto;
  int64_t max_sequence_length = 512;       // Prompt and continuation together.
  int64_t max_concurrent_responses = 512;  // The most that the job asks for at once.
  bool with_reference = false;
  Sampling sampling;  // Of training rollouts; the policy's log-probs follow it.
  AdamWSettings optimizer;
  PolicyLossSettings loss;

  // The memory plan chooses these unless they are set.
  std::optional<double> memory_limit_gib;     // cluster.memory_limit_gib
  std::optional<int64_t> micro_batch_tokens;  // policy.micro_batch_tokens
  std::optional<int64_t> kv_cache_tokens;     // policy.generation.kv_cache_tokens
};

}  // namespace reins
