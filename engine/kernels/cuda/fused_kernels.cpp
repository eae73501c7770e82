#include "engine/kernels/cuda/fused_kernels.h"

#include <absl/strings/str_format.h>

#include <bit>
#include <cmath>

#include "engine/kernels/cuda/arguments.h"
#include "engine/kernels/cuda/fused_attention.h"

namespace reins::cuda {
namespace {

RotationArgs ArgsOf(const Tensor& qkv, const Rotation& rotation) {
  return {Pointer(qkv),
          Pointer(rotation.bias.value),
          Pointer(rotation.q_norm.value),
          Pointer(rotation.k_norm.value),
          Pointer(rotation.table),
          Pointer(rotation.positions),
          Size(qkv, 0),
          static_cast<int>(rotation.shape.heads),
          static_cast<int>(rotation.shape.kv_heads),
          static_cast<int>(rotation.shape.head_dim),
          static_cast<float>(rotation.shape.norm_epsilon)};
}

LogProbArgs ArgsOf(const TargetedLogits& input, const Tensor& log_probs, const Tensor& d_log_probs = {},
                   const Tensor& d_logits = {}) {
  return {Pointer(input.logits), Pointer(input.targets), Pointer(input.thresholds),
          Pointer(log_probs),    Pointer(d_log_probs),   Pointer(d_logits),
          Size(input.logits, 0), Size(input.logits, 1),  input.inverse_temperature};
}

}  // namespace

bool Fused::Capturable() const { return true; }

void Fused::CheckSupports(const ModelShape& shape) const {
  const auto require = [](bool holds, const char* field, int64_t value, const std::string& supported) {
    if (holds) return;
    throw InputError(
        absl::StrFormat("the model's %s is %d, but the bfloat16 GPU kernels need %s; "
                        "policy.precision=float32 runs any shape, slowly",
                        field, value, supported));
  };
  constexpr int64_t kMaxVocab = int64_t{kSampleChunk} * kMaxSampleChunks;
  require(shape.head_dim >= 16 && shape.head_dim <= 128 && std::has_single_bit(static_cast<uint64_t>(shape.head_dim)),
          "head_dim", shape.head_dim, "16, 32, 64 or 128");
  const auto require_width = [&](const char* field, int64_t width) {
    require(width % 8 == 0 && width <= kMaxNormWidth, field, width,
            absl::StrFormat("a multiple of 8 up to %d", kMaxNormWidth));
  };
  require_width("hidden_size", shape.width);
  if (shape.vision) require_width("vision_config.hidden_size", shape.vision->width);
  require(shape.mlp_width % 8 == 0, "intermediate_size", shape.mlp_width, "a multiple of 8");
  require(shape.heads <= shape.kv_heads * kDecodeItemQueries, "num_attention_heads", shape.heads,
          absl::StrFormat("at most %d for each key-value head", kDecodeItemQueries));
  require(shape.vocab <= kMaxVocab, "vocab_size", shape.vocab, absl::StrFormat("at most %d", kMaxVocab));
}

void Fused::AddNorm(const Tensor& residual, const Tensor& delta, const Norm& norm, const Tensor& sum,
                    const Tensor& normed) const {
  cuda::AddNorm({Pointer(residual), Pointer(delta), Pointer(norm.weight.value), Pointer(norm.bias.value), Pointer(sum),
                 Pointer(normed), Size(sum, 0), Size(sum, 1), static_cast<float>(norm.epsilon)},
                CurrentStream());
}

void Fused::AddNormBackward(const Tensor& sum, const Norm& norm, const Tensor& d_normed, const Tensor& d_sum) const {
  const Tensor parts = Floats(sum, {std::min(Size(sum, 0), 4 * Multiprocessors()), sum.size(1)});
  const Tensor bias_parts = norm.bias ? at::empty_like(parts) : Tensor();
  cuda::AddNormBackward(
      {Pointer(sum), Pointer(norm.weight.value), Pointer(d_normed), Pointer(d_sum), Pointer(parts), Pointer(bias_parts),
       Size(sum, 0), Size(sum, 1), Size(parts, 0), static_cast<float>(norm.epsilon)},
      CurrentStream());
  if (norm.weight.Trained()) norm.weight.gradient.add_(parts.sum(0));
  if (norm.bias.Trained()) norm.bias.gradient.add_(bias_parts.sum(0));
}

void Fused::Rotate(const Tensor& qkv, const Rotation& rotation, const CacheWrite& cache, const Tensor& rotated) const {
  cuda::Rotate({ArgsOf(qkv, rotation), Pointer(rotated), Pointer(cache.pages), Pointer(cache.slots)}, CurrentStream());
}

void Fused::RotateBackward(const Tensor& qkv, const Rotation& rotation, const Qkv& d_rotated) const {
  constexpr int kValuesOfMultiprocessor = 16384;  // What its threads hold at once.
  const RotationArgs in = ArgsOf(qkv, rotation);
  const int rows_at_once = std::clamp(kValuesOfMultiprocessor * Multiprocessors() / Size(qkv, 1), 1, in.rows);
  const Tensor parts = rotation.q_norm ? Floats(qkv, {RotationBlocks(in, rows_at_once), 2, in.head_dim}) : Tensor();
  const Tensor bias_parts = rotation.bias.Trained() ? Floats(qkv, {rows_at_once, qkv.size(1)}) : Tensor();
  cuda::RotateBackward({in, Pointer(d_rotated.q), Pointer(d_rotated.k), Pointer(d_rotated.v), Pointer(parts),
                        Pointer(bias_parts), rows_at_once},
                       CurrentStream());
  if (rotation.bias.Trained()) rotation.bias.gradient.add_(bias_parts.sum(0));
  if (rotation.q_norm.Trained()) {
    const Tensor d_norms = parts.sum(0);
    rotation.q_norm.gradient.add_(d_norms[0]);
    rotation.k_norm.gradient.add_(d_norms[1]);
  }
}

void Fused::SwiGlu(const Tensor& gate_up, const Tensor& out) const {
  cuda::SwiGlu({Pointer(gate_up), Pointer(out), Size(out, 0), Size(out, 1)}, CurrentStream());
}

void Fused::SwiGluBackward(const Tensor& gate_up, const Tensor& d_out) const {
  cuda::SwiGluBackward({Pointer(gate_up), Pointer(d_out), Size(d_out, 0), Size(d_out, 1)}, CurrentStream());
}

void Fused::AddRows(const Tensor& table, const Tensor& indices, const Tensor& rows) const {
  // Unlike index_add, this sorts instead of using atomics. "Unsafe" skips a range check that waits for the device.
  at::_index_put_impl_(Writable(table), c10::List<std::optional<Tensor>>({indices.to(at::kLong)}), rows,
                       /*accumulate=*/true, /*unsafe=*/true);
}

Tensor Fused::Thresholds(const Tensor& logits, const Tensor& sampling) const {
  Tensor thresholds = Floats(logits, {logits.size(0)});
  cuda::Thresholds({Pointer(logits), Pointer(sampling), sampling.size(0) == 1 ? 0 : Size(sampling, 1),
                    Pointer(thresholds), Size(logits, 0), Size(logits, 1)},
                   CurrentStream());
  return thresholds;
}

void Fused::Sample(const Tensor& logits, const Tensor& sampling, const Tensor& uniforms, const Tensor& tokens,
                   const Tensor& log_probs) const {
  const Tensor thresholds = Thresholds(logits, sampling);
  const Tensor chunk_sums = Floats(logits, {logits.size(0), CeilDiv(logits.size(1), kSampleChunk), 2});
  cuda::Sample({Pointer(logits), Pointer(sampling), Pointer(thresholds), Pointer(uniforms), Pointer(chunk_sums),
                Pointer(tokens), Pointer(log_probs), Size(logits, 0), Size(logits, 1), Size(chunk_sums, 1)},
               CurrentStream());
}

Tensor Fused::LogProbs(const TargetedLogits& input) const {
  Tensor log_probs = Floats(input.logits, {2, input.logits.size(0)});
  cuda::LogProbs(ArgsOf(input, log_probs), CurrentStream());
  return log_probs;
}

void Fused::LogProbsBackward(const TargetedLogits& input, const Tensor& log_probs, const Tensor& d_log_probs,
                             const Tensor& d_logits) const {
  cuda::LogProbsBackward(ArgsOf(input, log_probs, d_log_probs, d_logits), CurrentStream());
}

Tensor Fused::SubsetLogProbs(const Tensor& logits, float inverse_temperature, const Tensor& ids) const {
  Tensor result = Floats(logits, {ids.size(0), ids.size(1) + 1});
  cuda::SubsetLogProbs({Pointer(logits), Pointer(ids), Pointer(result), nullptr, nullptr, Size(logits, 0),
                        Size(logits, 1), Size(ids, 1), inverse_temperature},
                       CurrentStream());
  return result;
}

void Fused::SubsetLogProbsBackward(const Tensor& logits, float inverse_temperature, const Tensor& ids,
                                   const Tensor& result, const Tensor& d_result, const Tensor& d_logits) const {
  cuda::SubsetLogProbsBackward({Pointer(logits), Pointer(ids), Pointer(result), Pointer(d_result), Pointer(d_logits),
                                Size(logits, 0), Size(logits, 1), Size(ids, 1), inverse_temperature},
                               CurrentStream());
}

void Fused::AdamW(const AdamWState& state, const AdamWStep& step) const {
  const auto single = [](double value) { return static_cast<float>(value); };
  const auto correction = [&](double beta) { return 1 - std::pow(beta, step.number); };
  cuda::AdamW({Pointer(state.weight), Pointer(state.master), Pointer(state.gradient), Pointer(state.mean),
               Pointer(state.variance), state.master.numel(), single(step.gradient_scale),
               single(1 - (step.learning_rate * step.weight_decay)), single(1 - step.beta1), single(1 - step.beta2),
               single(step.learning_rate / correction(step.beta1)), single(1 / std::sqrt(correction(step.beta2))),
               single(step.epsilon)},
              CurrentStream());
}

std::unique_ptr<ForestAttention> Fused::AttendOver(const Forest& forest, const ModelShape& shape,
                                                   at::Device device) const {
  return MakeFlashForestAttention(forest, shape, device);
}

std::unique_ptr<PagedAttention> Fused::AttendOverCache(const ModelShape& shape, int64_t rows, int64_t pages,
                                                       at::Device device) const {
  return MakeFusedPagedAttention(shape, rows, pages, device);
}

}  // namespace reins::cuda

const reins::Kernels& reins::FusedKernels() {
  static const cuda::Fused kernels;
  return kernels;
}
