#pragma once

// The kernels that need Hopper's copy engine and warpgroup products, in the manner of cuda/launches.h.

#include "engine/kernels/cuda/launches.h"
#include "engine/kernels/forest_item.h"

namespace reins::cuda {

// Heads have 64 or 128 values.
struct ForestAttentionArgs {
  const Bf16* qkv;
  Bf16* out;
  float* lse;  // [heads, rows]: the log-sum-exps, in base 2.
  const RowSpan* segments;
  const ForestItem* query_items;
  int query_item_count;
  int rows, heads, kv_heads, head_dim;
  int blocks;
};
void AttendOverForest(const ForestAttentionArgs& args, cudaStream_t stream);

struct ForestAttentionBackwardArgs {
  ForestAttentionArgs forward;
  const Bf16* d_out;
  Bf16* d_q;
  Bf16* d_k;
  Bf16* d_v;
  float* mean_d_weight;  // Scratch, [heads, rows].
  float* parts;          // Scratch, [parts, kv_heads, k then v, kForestItemRows, head_dim].
  const ForestItem* key_items;
  const ForestSum* sums;
  int key_item_count, sum_count;
};
void AttendOverForestBackward(const ForestAttentionBackwardArgs& args, cudaStream_t stream);

inline constexpr int kMaxNarrowRows = 128;
inline constexpr int kNarrowOutputMultiple = 64;

// out = x weight^T or, if gated, the SwiGLU of that. The weight is read while the kernels before this one still run.
struct NarrowProductArgs {
  const Bf16* x;
  const Bf16* weight;
  Bf16* out;
  int rows, inputs, outputs;  // A gated weight has two rows for each output.
  bool gated;
  int multiprocessors;
};
void NarrowProduct(const NarrowProductArgs& args, cudaStream_t stream);

inline constexpr int kGatedOutputMultiple = 128;

// Kernels::ProjectAndGate and Kernels::GateBackward, for many rows.
struct GatedProductArgs {
  const Bf16* x;  // [rows, inputs]; going backward, d_y.
  const Bf16* weight;
  Bf16* gate_up;
  Bf16* out;  // [rows, outputs].
  int rows, inputs, outputs;
  int multiprocessors;
};
void GatedProduct(const GatedProductArgs& args, cudaStream_t stream);
void GatedProductBackward(const GatedProductArgs& args, cudaStream_t stream);

inline constexpr int kHeadTile = 128;

// Kernels::ProjectToLogProbs. The outputs are a multiple of 8.
struct HeadLogProbArgs {
  const Bf16* x;
  const Bf16* weight;
  const int32_t* targets;
  float* log_probs;
  float* log_sums;  // [rows]. This and the next two pass from the forward pass to the backward.
  float* tiles;     // [tiles of outputs, rows, 2].
  Bf16* d_logits;   // Null if there will be no backward pass.
  const float* d_log_probs;
  int rows, inputs, outputs;
  float inverse_temperature;
  int multiprocessors;
};
void HeadLogProbs(const HeadLogProbArgs& args, cudaStream_t stream);
void HeadLogProbsBackward(const HeadLogProbArgs& args, cudaStream_t stream);

}  // namespace reins::cuda
