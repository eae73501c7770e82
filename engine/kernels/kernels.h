#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "engine/kernels/attention.h"
#include "engine/tensor.h"
#include "spec/generation.h"
#include "spec/packing.h"

namespace reins {

// A view of a model's weights, and the float32 gradient that backward passes add to. A frozen one has no gradient,
// and a parameter that the model lacks has neither.
struct Parameter {
  Tensor value;
  Tensor gradient;

  explicit operator bool() const { return value.defined(); }
  bool Trained() const { return gradient.defined(); }
};

// An RMS norm or, with a bias, a layer norm, which first takes away the row's mean.
struct Norm {
  Parameter weight, bias;
  double epsilon = 0;
};

// What happens to q, k and v between their projection and attention: bias, a norm of each q and k head, rotation.
struct Rotation {
  const ModelShape& shape;
  Parameter bias, q_norm, k_norm;
  Tensor table;      // float32 [positions, head_dim]: the cosines, then the sines.
  Tensor positions;  // int32 [rows].
};

// Where a layer's keys and values are cached. Both undefined: nowhere.
struct CacheWrite {
  Tensor pages;  // [pages, 2, kv_heads, kPageTokens, head_dim].
  Tensor slots;  // int32 [rows]; kNoSlot skips the row.
};

// A row of the float32 tensors named `sampling` below.
struct SamplingRow {
  static constexpr int64_t kFloats = 3;

  explicit SamplingRow(const Sampling& sampling = {})
      : inverse_temperature(sampling.temperature > 0 ? 1 / sampling.temperature : 1),
        top_k(sampling.temperature > 0 ? static_cast<float>(sampling.top_k) : 1),
        top_p(sampling.top_p) {}

  float inverse_temperature;
  float top_k;
  float top_p;
};

// Logits, and the distribution made of them.
struct TargetedLogits {
  Tensor logits;      // float32 [rows, vocab].
  Tensor targets;     // int32 [rows].
  Tensor thresholds;  // From Thresholds, or undefined to keep all. A row's target is always kept.
  float inverse_temperature = 1;
};

struct LogProbRequest {
  Tensor targets;  // int32 [rows].
  float inverse_temperature = 1;
  bool for_backward = false;
};

struct TargetLogProbs {
  Tensor log_probs;                                           // float32 [rows].
  std::function<Tensor(const Tensor& d_log_probs)> backward;  // Gives the logits' gradient, once.
};

struct AdamWStep {
  double learning_rate, weight_decay, beta1, beta2, epsilon;
  double gradient_scale;  // Clipping.
  int64_t number;         // From 1.
};

// Flat and of one length, a multiple of 8. All are float32 but `weight`, which in float32 is `master` itself.
struct AdamWState {
  Tensor weight, master, gradient, mean, variance;
};

// The engine's operations other than plain matrix products. Each exists twice: in plain libtorch, for CPUs, for float32
// and as the test oracle; and fused, in CUDA, for bfloat16.
//
// Tensors are contiguous, on one device and, unless stated, [rows, ...] in the compute type. Arithmetic is float32.
// Results go into the tensors passed. Work is queued on the current stream, and the fused kernels never wait for it.
class Kernels {
 public:
  virtual ~Kernels() = default;

  // Whether a decode step can be captured in a graph.
  virtual bool Capturable() const = 0;
  // Throws InputError if these kernels cannot run the model.
  virtual void CheckSupports(const ModelShape& shape) const = 0;

  // sum = residual + delta, and normed = norm(sum). `residual` and `sum` are float32, and may be the same tensor.
  // Either term may be undefined.
  virtual void AddNorm(const Tensor& residual, const Tensor& delta, const Norm& norm, const Tensor& sum,
                       const Tensor& normed) const = 0;
  // Adds the norm's share to the float32 d_sum, and overwrites d_normed with the new d_sum: the gradient of delta.
  virtual void AddNormBackward(const Tensor& sum, const Norm& norm, const Tensor& d_normed,
                               const Tensor& d_sum) const = 0;

  // `rotated` may be qkv itself if there are no norms, since only they need it for the backward pass.
  virtual void Rotate(const Tensor& qkv, const Rotation& rotation, const CacheWrite& cache,
                      const Tensor& rotated) const = 0;
  // Overwrites qkv, as Rotate took it, with its gradient.
  virtual void RotateBackward(const Tensor& qkv, const Rotation& rotation, const Qkv& d_rotated) const = 0;

  // out = silu(gate) * up, where gate_up is [rows, gate + up].
  virtual void SwiGlu(const Tensor& gate_up, const Tensor& out) const = 0;
  // Overwrites gate_up with its gradient, and d_out with out, so that out need not be kept.
  virtual void SwiGluBackward(const Tensor& gate_up, const Tensor& d_out) const = 0;

  // These three are a library's product and the above, unless a device has a better way.
  //
  // x weight^T, in `into` if that is defined, where it may be float32. The weight may be read early, so the work queued
  // last must not be writing it.
  virtual Tensor Project(const Tensor& x, const Tensor& weight, const Tensor& into) const;
  // SwiGlu of such a projection, which is kept in gate_up if that is defined.
  virtual Tensor ProjectAndGate(const Tensor& x, const Tensor& weight, const Tensor& gate_up) const;
  // SwiGluBackward, where d_out = d_y weight. Returns out.
  virtual Tensor GateBackward(const Tensor& d_y, const Tensor& weight, const Tensor& gate_up) const;

  // table[indices[i]] += rows[i], in float32 and in a fixed order.
  virtual void AddRows(const Tensor& table, const Tensor& indices, const Tensor& rows) const = 0;

  // The least logit of each row that top-k and then top-p keep, or -inf. Ties stay. `sampling` may have one row for
  // all. Returns float32 [rows].
  virtual Tensor Thresholds(const Tensor& logits, const Tensor& sampling) const = 0;
  // Draws by inverting the distribution at the float64 `uniforms`. Writes int32 tokens and float32 log_probs, [rows].
  virtual void Sample(const Tensor& logits, const Tensor& sampling, const Tensor& uniforms, const Tensor& tokens,
                      const Tensor& log_probs) const = 0;

  // Returns float32 [2, rows]: the targets' log-probs among the kept logits, and among all.
  virtual Tensor LogProbs(const TargetedLogits& input) const = 0;
  // Writes the gradient of the logits, given LogProbs' result and its gradient.
  virtual void LogProbsBackward(const TargetedLogits& input, const Tensor& log_probs, const Tensor& d_log_probs,
                                const Tensor& d_logits) const = 0;

  // The same two for the logits x weight^T, untruncated, if the device has a way that never stores those.
  virtual std::optional<TargetLogProbs> ProjectToLogProbs(const Tensor& /*x*/, const Tensor& /*weight*/,
                                                          const LogProbRequest& /*request*/) const {
    return std::nullopt;
  }

  // Log-probs of the distinct int64 `ids` [rows, k]. Returns float32 [rows, k + 1], whose last column is the mean
  // log-prob under the row's own distribution: its entropy, negated.
  virtual Tensor SubsetLogProbs(const Tensor& logits, float inverse_temperature, const Tensor& ids) const = 0;
  virtual void SubsetLogProbsBackward(const Tensor& logits, float inverse_temperature, const Tensor& ids,
                                      const Tensor& result, const Tensor& d_result, const Tensor& d_logits) const = 0;

  // Updates all but the gradient, which is left undefined in value.
  virtual void AdamW(const AdamWState& state, const AdamWStep& step) const = 0;

  virtual std::unique_ptr<ForestAttention> AttendOver(const Forest& forest, const ModelShape& shape,
                                                      at::Device device) const = 0;
  // For contexts of at most `rows` rows that name at most `pages` pages.
  virtual std::unique_ptr<PagedAttention> AttendOverCache(const ModelShape& shape, int64_t rows, int64_t pages,
                                                          at::Device device) const = 0;
};

const Kernels& PlainKernels();

}  // namespace reins
