#pragma once

#include "engine/model/block.h"

namespace reins {

// One layer of the vision tower. Its rows are whole tiles of patches, and each attends to all of its own tile.
class TowerBlock {
 public:
  // What Backward needs. The memory plan counts these tensors.
  struct Activations {
    Tensor input, normed, qkv, mlp_input, mlp_normed, up;
  };

  // `shape` is that of this rank's slices. `kernels` outlives it.
  TowerBlock(const VisionShape& shape, const TowerBlockParameters& parameters, const ModelWeights& weights,
             const Kernels& kernels, const Group& tensor);

  bool Trained() const { return qkv_.Trained() || output_.Trained() || up_.Trained() || down_.Trained(); }

  // Moves the stream past this block. The activations come from `arena`.
  Activations Forward(Stream& stream, DropoutKey dropout, Arena& arena) const;
  // Turns the gradient of the output into that of the input.
  void Backward(const Activations& activations, DropoutKey dropout, StreamGradient& gradient) const;

 private:
  Qkv SplitTiles(const Tensor& qkv) const;

  VisionShape shape_;
  const Kernels& kernels_;
  Linear qkv_, output_, up_, down_;
  Norm attention_norm_, mlp_norm_;
};

Norm LayerNormOf(const LayerNormParameters& parameters, const ModelWeights& weights, const VisionShape& shape);

}  // namespace reins
