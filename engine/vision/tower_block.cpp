#include "engine/vision/tower_block.h"

#include "base/pulse.h"
#include "engine/kernels/fixed_order.h"

namespace reins {
namespace {

constexpr std::string_view kGelu = "tanh";

// From [tiles, patches, heads, head_dim] each, to [rows, heads * head_dim].
Tensor Attend(const Qkv& x) {
  const FixedOrderOfSums fixed_order;  // It also picks the kernel, whose backward pass must have an ordered mode.
  const Tensor out = at::scaled_dot_product_attention(x.q.transpose(1, 2), x.k.transpose(1, 2), x.v.transpose(1, 2));
  return out.transpose(1, 2).flatten(2).flatten(0, 1);
}

}  // namespace

Norm LayerNormOf(const LayerNormParameters& parameters, const ModelWeights& weights, const VisionShape& shape) {
  return {weights.base[parameters.weight], weights.base[parameters.bias], shape.norm_epsilon};
}

TowerBlock::TowerBlock(const VisionShape& shape, const TowerBlockParameters& parameters, const ModelWeights& weights,
                       const Kernels& kernels, const Group& tensor)
    : shape_(shape),
      kernels_(kernels),
      qkv_(parameters.qkv, weights, kernels, tensor),
      output_(parameters.output, weights, kernels, tensor),
      up_(parameters.up, weights, kernels, tensor),
      down_(parameters.down, weights, kernels, tensor),
      attention_norm_(LayerNormOf(parameters.attention_norm, weights, shape)),
      mlp_norm_(LayerNormOf(parameters.mlp_norm, weights, shape)) {}

Qkv TowerBlock::SplitTiles(const Tensor& qkv) const {
  const int64_t patches = shape_.PatchesPerTile();
  const std::vector<Tensor> parts = qkv.view({qkv.size(0) / patches, patches, 3, shape_.heads, -1}).unbind(2);
  return {parts[0].detach(), parts[1].detach(), parts[2].detach()};
}

TowerBlock::Activations TowerBlock::Forward(Stream& stream, DropoutKey dropout, Arena& arena) const {
  const int64_t rows = stream.delta.size(0);
  const at::TensorOptions compute = stream.delta.options();
  Activations a{.input = arena.Take(rows, shape_.width, compute.dtype(at::kFloat)),
                .normed = arena.Take(rows, shape_.width, compute),
                .qkv = arena.Take(rows, qkv_.Outputs(), compute),
                .mlp_input = arena.Take(rows, shape_.width, compute.dtype(at::kFloat)),
                .mlp_normed = arena.Take(rows, shape_.width, compute),
                .up = arena.Take(rows, up_.Outputs(), compute)};

  kernels_.AddNorm(stream.residual, stream.delta, attention_norm_, a.input, a.normed);
  qkv_.Forward(a.normed, dropout, a.qkv);
  kernels_.AddNorm(a.input, output_.Forward(Attend(SplitTiles(a.qkv)), dropout), mlp_norm_, a.mlp_input, a.mlp_normed);
  up_.Forward(a.mlp_normed, dropout, a.up);
  stream = {a.mlp_input, down_.Forward(at::gelu(a.up, kGelu), dropout)};
  Pulse();
  return a;
}

void TowerBlock::Backward(const Activations& activations, DropoutKey dropout, StreamGradient& gradient) const {
  const Activations& a = activations;
  const Tensor d_activated = down_.Backward(at::gelu(a.up, kGelu), gradient.rounded, dropout);
  gradient.rounded = up_.Backward(a.mlp_normed, at::gelu_backward(d_activated, a.up, kGelu), dropout);
  kernels_.AddNormBackward(a.mlp_input, mlp_norm_, gradient.rounded, gradient.exact);

  // Attention has no weights, so autograd can take it, with whichever kernel suits the device.
  const Qkv x = SplitTiles(a.qkv);
  const Tensor attended = Attend({x.q.requires_grad_(), x.k.requires_grad_(), x.v.requires_grad_()});
  const Tensor d_attended = output_.Backward(attended.detach(), gradient.rounded, dropout);
  {
    const FixedOrderOfSums fixed_order;
    attended.backward(d_attended);
  }
  const Tensor d_qkv = at::stack({x.q.grad(), x.k.grad(), x.v.grad()}, 2).view_as(a.qkv);
  gradient.rounded = qkv_.Backward(a.normed, d_qkv, dropout);
  kernels_.AddNormBackward(a.input, attention_norm_, gradient.rounded, gradient.exact);
  Pulse();
}

}  // namespace reins
