#pragma once

#include "engine/kernels/kernels.h"

namespace reins {

// For bfloat16 on a GPU of compute capability 8.0 or later.
const Kernels& FusedKernels();

namespace cuda {

class Fused : public Kernels {
 public:
  bool Capturable() const override;
  void CheckSupports(const ModelShape& shape) const override;
  void AddNorm(const Tensor& residual, const Tensor& delta, const Norm& norm, const Tensor& sum,
               const Tensor& normed) const override;
  void AddNormBackward(const Tensor& sum, const Norm& norm, const Tensor& d_normed, const Tensor& d_sum) const override;
  void Rotate(const Tensor& qkv, const Rotation& rotation, const CacheWrite& cache,
              const Tensor& rotated) const override;
  void RotateBackward(const Tensor& qkv, const Rotation& rotation, const Qkv& d_rotated) const override;
  void SwiGlu(const Tensor& gate_up, const Tensor& out) const override;
  void SwiGluBackward(const Tensor& gate_up, const Tensor& d_out) const override;
  void AddRows(const Tensor& table, const Tensor& indices, const Tensor& rows) const override;
  Tensor Thresholds(const Tensor& logits, const Tensor& sampling) const override;
  void Sample(const Tensor& logits, const Tensor& sampling, const Tensor& uniforms, const Tensor& tokens,
              const Tensor& log_probs) const override;
  Tensor LogProbs(const TargetedLogits& input) const override;
  void LogProbsBackward(const TargetedLogits& input, const Tensor& log_probs, const Tensor& d_log_probs,
                        const Tensor& d_logits) const override;
  Tensor SubsetLogProbs(const Tensor& logits, float inverse_temperature, const Tensor& ids) const override;
  void SubsetLogProbsBackward(const Tensor& logits, float inverse_temperature, const Tensor& ids, const Tensor& result,
                              const Tensor& d_result, const Tensor& d_logits) const override;
  void AdamW(const AdamWState& state, const AdamWStep& step) const override;
  std::unique_ptr<ForestAttention> AttendOver(const Forest& forest, const ModelShape& shape,
                                              at::Device device) const override;
  std::unique_ptr<PagedAttention> AttendOverCache(const ModelShape& shape, int64_t rows, int64_t pages,
                                                  at::Device device) const override;
};

}  // namespace cuda
}  // namespace reins
