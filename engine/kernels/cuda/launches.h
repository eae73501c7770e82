#pragma once

// The CUDA kernels, on raw pointers, so that nvcc never compiles libtorch. kernels.h states what each one computes.
// A null pointer is an absent argument. A failed launch throws std::runtime_error.

#include <cuda_runtime_api.h>

#include <cstdint>

#include "engine/kernels/decode_item.h"

struct __nv_bfloat16;  // CUDA's own type, whose header is slow to compile.

namespace reins::cuda {

using Bf16 = __nv_bfloat16;

inline constexpr int kMaxNormWidth = 8192;

struct AddNormArgs {
  const float* residual;
  const Bf16* delta;
  const Bf16* weight;
  const Bf16* bias;  // Makes it a layer norm.
  float* sum;
  Bf16* normed;
  int rows, width;
  float epsilon;
};
void AddNorm(const AddNormArgs& args, cudaStream_t stream);

struct AddNormBackwardArgs {
  const float* sum;
  const Bf16* weight;
  Bf16* d_normed;
  float* d_sum;
  float* d_weight_parts;  // [parts, width], for the caller to add up: atomics would make the order vary.
  float* d_bias_parts;    // Makes it a layer norm.
  int rows, width, parts;
  float epsilon;
};
void AddNormBackward(const AddNormBackwardArgs& args, cudaStream_t stream);

struct RotationArgs {
  Bf16* qkv;
  const Bf16* bias;
  const Bf16* q_norm;
  const Bf16* k_norm;
  const float* table;
  const int32_t* positions;
  int rows, heads, kv_heads, head_dim;
  float epsilon;
};
struct RotateArgs {
  RotationArgs in;
  Bf16* rotated;
  Bf16* cache;
  const int32_t* slots;
};
void Rotate(const RotateArgs& args, cudaStream_t stream);

struct RotateBackwardArgs {
  RotationArgs in;
  const Bf16* d_q;
  const Bf16* d_k;
  const Bf16* d_v;
  float* d_norm_parts;  // [RotationBlocks(rows_at_once), q then k, head_dim].
  float* d_bias_parts;  // [rows_at_once, q + k + v].
  int rows_at_once;     // At most the rows.
};
int RotationBlocks(const RotationArgs& args, int rows);
void RotateBackward(const RotateBackwardArgs& args, cudaStream_t stream);

struct SwiGluArgs {
  Bf16* gate_up;
  Bf16* out;
  int rows, width;
};
void SwiGlu(const SwiGluArgs& args, cudaStream_t stream);
void SwiGluBackward(const SwiGluArgs& args, cudaStream_t stream);

struct ThresholdArgs {
  const float* logits;
  const float* sampling;
  int sampling_stride;  // 0 if one row serves all.
  float* thresholds;
  int rows, vocab;
};
void Thresholds(const ThresholdArgs& args, cudaStream_t stream);

inline constexpr int kSampleChunk = 4096;
inline constexpr int kMaxSampleChunks = 256;

struct SampleArgs {
  const float* logits;
  const float* sampling;
  const float* thresholds;
  const double* uniforms;
  float* chunk_sums;  // Scratch, [rows, chunks, 2].
  int32_t* tokens;
  float* log_probs;
  int rows, vocab, chunks;
};
void Sample(const SampleArgs& args, cudaStream_t stream);

struct LogProbArgs {
  const float* logits;
  const int32_t* targets;
  const float* thresholds;
  float* log_probs;
  const float* d_log_probs;  // These two are the backward pass's.
  Bf16* d_logits;
  int rows, vocab;
  float inverse_temperature;
};
void LogProbs(const LogProbArgs& args, cudaStream_t stream);
void LogProbsBackward(const LogProbArgs& args, cudaStream_t stream);

struct SubsetLogProbArgs {
  const float* logits;
  const int64_t* ids;
  float* result;
  const float* d_result;  // These two are the backward pass's.
  Bf16* d_logits;
  int rows, vocab, subset;
  float inverse_temperature;
};
void SubsetLogProbs(const SubsetLogProbArgs& args, cudaStream_t stream);
void SubsetLogProbsBackward(const SubsetLogProbArgs& args, cudaStream_t stream);

struct AdamWArgs {
  Bf16* weight;
  float* master;
  const float* gradient;
  float* mean;
  float* variance;
  int64_t elements;
  float gradient_scale, decay_factor, mean_rate, variance_rate, step_size, inverse_root_correction, epsilon;
};
void AdamW(const AdamWArgs& args, cudaStream_t stream);

// Joins attention over a row's own segment with attention over its trunk, which rows from `first_branch_row` on have.
struct JoinAttentionArgs {
  const Bf16* own;         // [rows, heads, head_dim].
  const Bf16* trunk;       // [branch rows, heads, head_dim].
  const float* own_lse;    // [heads, rows].
  const float* trunk_lse;  // [heads, branch rows]; infinite where the trunk is empty.
  Bf16* out;
  float* joint_lse;  // [heads, rows].
  int rows, first_branch_row, heads, head_dim;
};
void JoinAttention(const JoinAttentionArgs& args, cudaStream_t stream);

struct DecodeAttentionArgs {
  const Bf16* qkv;
  const Bf16* cache;
  const int32_t* item_count;  // These four are a DecodeWork.
  const DecodeItem* items;
  const int32_t* part_starts;
  const int32_t* pages;
  float* parts;     // Scratch, [parts, heads, head_dim].
  float* part_lse;  // Scratch, [parts, heads].
  Bf16* out;
  int rows, heads, kv_heads, head_dim;
  int blocks;
};
inline constexpr int kDecodeBlocksPerMultiprocessor = 3;
void DecodeAttention(const DecodeAttentionArgs& args, cudaStream_t stream);

}  // namespace reins::cuda
