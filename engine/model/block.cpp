#include "engine/model/block.h"

#include "base/pulse.h"

namespace reins {

Block::Block(const ModelShape& shape, const Kernels& kernels, const ModelWeights& weights,
             const BlockParameters& parameters, const Group& tensor, Tensor rotation_table)
    : shape_(shape),
      kernels_(kernels),
      qkv_(parameters.qkv, weights, kernels, tensor),
      output_(parameters.output, weights, kernels, tensor),
      gate_up_(parameters.gate_up, weights, kernels, tensor),
      down_(parameters.down, weights, kernels, tensor),
      attention_norm_{.weight = weights.base[parameters.attention_norm], .epsilon = shape.norm_epsilon},
      mlp_norm_{.weight = weights.base[parameters.mlp_norm], .epsilon = shape.norm_epsilon},
      qkv_bias_(weights.base[parameters.qkv_bias]),
      q_norm_(weights.base[parameters.q_norm]),
      k_norm_(weights.base[parameters.k_norm]),
      rotation_table_(std::move(rotation_table)) {}

Rotation Block::RotationAt(const Tensor& positions) const {
  return {shape_, qkv_bias_, q_norm_, k_norm_, rotation_table_, positions};
}

Stream Block::Forward(const Stream& stream, const RowContext& rows, Tape* tape) const {
  const int64_t count = stream.delta.size(0);
  const at::TensorOptions compute = stream.delta.options();
  const bool keeps_all = tape != nullptr && !tape->recompute;
  Arena temporary;
  Arena& kept = tape != nullptr ? tape->memory : temporary;
  const Tensor input = kept.Take(count, shape_.width, compute.dtype(at::kFloat));
  BlockActivations a = Attend(stream, rows, input, keeps_all ? kept : temporary);
  if (keeps_all) a.gate_up = kept.Take(count, gate_up_.Outputs(), compute);
  if (tape != nullptr) tape->blocks.push_back(keeps_all ? a : BlockActivations{.input = input});
  return {a.mlp_input, down_.Forward(gate_up_.Gated(a.mlp_normed, rows.dropout, a.gate_up), rows.dropout)};
}

BlockActivations Block::Recompute(const Tensor& input, const RowContext& rows) const {
  Arena temporary;
  BlockActivations a = Attend({.residual = input}, rows, input, temporary);
  a.gate_up = gate_up_.Forward(a.mlp_normed, rows.dropout);
  return a;
}

BlockActivations Block::Attend(const Stream& stream, const RowContext& rows, const Tensor& input, Arena& arena) const {
  const auto take = [&](int64_t columns) {
    return arena.Take(input.size(0), columns, mlp_norm_.weight.value.options());
  };
  BlockActivations a{.input = input,
                     .normed = take(shape_.width),
                     .qkv = take(qkv_.Outputs()),
                     .attended = take(shape_.QueryWidth()),
                     .mlp_input = arena.Take(input.size(0), shape_.width, input.options()),
                     .mlp_normed = take(shape_.width)};

  kernels_.AddNorm(stream.residual, stream.delta, attention_norm_, a.input, a.normed);
  qkv_.Forward(a.normed, rows.dropout, a.qkv);
  // Without norms, nothing needs q and k as they were.
  const Tensor rotated = q_norm_ ? at::empty_like(a.qkv) : a.qkv;
  kernels_.Rotate(a.qkv, RotationAt(rows.positions), rows.cache, rotated);
  a.attention_saved = rows.attention.Forward(rotated, rows.cache.pages, a.attended);

  kernels_.AddNorm(a.input, output_.Forward(a.attended, rows.dropout), mlp_norm_, a.mlp_input, a.mlp_normed);
  Pulse();
  return a;
}

void Block::Backward(const BlockActivations& activations, const Tensor& positions, const ForestAttention& attention,
                     DropoutKey dropout, StreamGradient& gradient) const {
  const BlockActivations& a = activations;
  down_.GatedBackward(a.gate_up, gradient.rounded, dropout);
  gradient.rounded = gate_up_.Backward(a.mlp_normed, a.gate_up, dropout);
  kernels_.AddNormBackward(a.mlp_input, mlp_norm_, gradient.rounded, gradient.exact);

  const Tensor d_attended = output_.Backward(a.attended, gradient.rounded, dropout);
  const Rotation rotation = RotationAt(positions);
  const Tensor rotated = q_norm_ ? at::empty_like(a.qkv) : a.qkv;
  if (q_norm_) kernels_.Rotate(a.qkv, rotation, {}, rotated);
  kernels_.RotateBackward(a.qkv, rotation, attention.Backward(rotated, a.attended, a.attention_saved, d_attended));
  gradient.rounded = qkv_.Backward(a.normed, a.qkv, dropout);
  kernels_.AddNormBackward(a.input, attention_norm_, gradient.rounded, gradient.exact);
  Pulse();
}

}  // namespace reins
