#pragma once

#include <vector>

#include "engine/model/arena.h"
#include "engine/model/linear.h"
#include "engine/model/weights.h"

namespace reins {

// The residual stream is residual + delta. The sum is left to the next norm, which reads both anyway.
struct Stream {
  Tensor residual;  // float32 [rows, width]; undefined before the first block.
  Tensor delta;     // [rows, width].
};

// The stream's gradient, twice: in float32, and rounded to the compute type for the next product.
struct StreamGradient {
  Tensor exact;
  Tensor rounded;
};

// What Block::Backward needs. The memory plan counts these tensors.
struct BlockActivations {
  Tensor input, normed, qkv, attended, attention_saved, mlp_input, mlp_normed, gate_up;
};

// What a forward pass keeps for the backward pass, in memory borrowed from an idle cache.
struct Tape {
  Arena memory;
  bool recompute = false;  // Keep only each block's input.
  std::vector<BlockActivations> blocks;
  Tensor final_input;
};

// What a block needs to know of the rows that pass through it.
struct RowContext {
  Tensor positions;  // int32 [rows].
  const Attention& attention;
  CacheWrite cache;
  DropoutKey dropout;
};

// One transformer layer.
class Block {
 public:
  // `shape`, which is that of this rank's slices, and `kernels` outlive it.
  Block(const ModelShape& shape, const Kernels& kernels, const ModelWeights& weights, const BlockParameters& parameters,
        const Group& tensor, Tensor rotation_table);

  // Adds this block's activations to the tape, if there is one.
  Stream Forward(const Stream& stream, const RowContext& rows, Tape* tape) const;
  // All the activations, from the input that a tape kept.
  BlockActivations Recompute(const Tensor& input, const RowContext& rows) const;

  // Turns the gradient of the output into that of the input. Overwrites the activations.
  void Backward(const BlockActivations& activations, const Tensor& positions, const ForestAttention& attention,
                DropoutKey dropout, StreamGradient& gradient) const;

 private:
  // All that comes before the MLP. The summed stream is written to `input`, float32 [rows, width].
  BlockActivations Attend(const Stream& stream, const RowContext& rows, const Tensor& input, Arena& arena) const;
  Rotation RotationAt(const Tensor& positions) const;

  const ModelShape& shape_;
  const Kernels& kernels_;
  Linear qkv_, output_, gate_up_, down_;
  Norm attention_norm_, mlp_norm_;
  Parameter qkv_bias_, q_norm_, k_norm_;
  Tensor rotation_table_;
};

}  // namespace reins
