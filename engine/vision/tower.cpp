#include "engine/vision/tower.h"

#include <absl/strings/str_format.h>

namespace reins {

struct Tower::Tape {
  Arena memory;
  std::vector<TowerBlock::Activations> blocks;
  Tensor final_input;
};

Tower::Tower(const VisionShape& shape, const TowerParameters& parameters, const ModelWeights& weights,
             const Kernels& kernels, const Group& tensor, const TileReader& read_tiles)
    : shape_(shape),
      kernels_(kernels),
      read_tiles_(read_tiles),
      patches_(parameters.patches, weights, kernels, tensor),
      positions_(weights.base[parameters.positions]),
      final_norm_(LayerNormOf(parameters.final_norm, weights, shape)),
      connector_(parameters.connector, weights, kernels, tensor) {
  blocks_.reserve(parameters.blocks.size());
  for (const TowerBlockParameters& block : parameters.blocks)
    blocks_.emplace_back(shape, block, weights, kernels, tensor);
}

Pixels Tower::Read(const Image& image) const {
  const auto tiles = std::make_shared<Tiles>(read_tiles_(image));
  if (std::ssize(tiles->pixels) != image.tiles * shape_.tile * shape_.tile * 3) {
    throw InputError(absl::StrFormat(
        "the image processor's tiles are not the %d pixels wide that the model reads; use the model's own "
        "preprocessor_config.json",
        shape_.tile));
  }
  const auto keep_alive = [tiles](void* /*data*/) {};
  return {at::from_blob(tiles->pixels.data(), {image.tiles, shape_.tile, shape_.tile, 3}, keep_alive, at::kByte),
          tiles->mean, tiles->deviation};
}

// [tiles * patches, 3 * patch * patch]: the patch embedding is a convolution whose windows do not overlap.
Tensor Tower::Patches(const Pixels& pixels) const {
  const Tensor windows = pixels.values.unfold(1, shape_.patch, shape_.patch).unfold(2, shape_.patch, shape_.patch);
  const Tensor wide = windows.to(at::kFloat, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
  for (int colour = 0; colour < 3; ++colour) {
    wide.select(3, colour).div_(255).sub_(pixels.mean[colour]).div_(pixels.deviation[colour]);
  }
  return wide.flatten(3).flatten(0, 2).to(positions_.value.scalar_type());
}

Tensor Tower::Forward(const Tensor& patches, DropoutKey dropout, Tape* tape) const {
  Stream stream{positions_.value.to(at::kFloat).repeat({patches.size(0) / shape_.PatchesPerTile(), 1}),
                patches_.Forward(patches, dropout)};
  Arena temporary;
  for (const TowerBlock& block : blocks_) {
    TowerBlock::Activations activations = block.Forward(stream, dropout, tape != nullptr ? tape->memory : temporary);
    if (tape != nullptr) tape->blocks.push_back(std::move(activations));
  }
  const Tensor sum = at::empty_like(stream.residual);
  Tensor hidden = at::empty_like(stream.delta);
  kernels_.AddNorm(stream.residual, stream.delta, final_norm_, sum, hidden);
  if (tape != nullptr) tape->final_input = sum;
  return hidden;
}

// Each square of patches becomes one row, which transformers calls a pixel shuffle.
Tensor Tower::Encode(const Pixels& pixels, DropoutKey dropout) const {
  const int64_t merge = shape_.merge;
  const Tensor hidden = Forward(Patches(pixels), dropout, nullptr);
  const Tensor squares = hidden.view({-1, merge, shape_.PatchesAcross() / merge, merge * shape_.width}).transpose(1, 2);
  return squares.reshape({-1, merge * merge * shape_.width});
}

void Tower::Backward(const Pixels& pixels, const Tensor& d_encoded, DropoutKey dropout, Arena memory) const {
  const Tensor patches = Patches(pixels);
  Tape tape{std::move(memory)};
  Forward(patches, dropout, &tape);

  const int64_t merge = shape_.merge;
  const Tensor d_squares = d_encoded.view({-1, shape_.PatchesAcross() / merge, merge, merge * shape_.width});
  StreamGradient gradient{at::zeros_like(tape.final_input), d_squares.transpose(1, 2).reshape({-1, shape_.width})};
  kernels_.AddNormBackward(tape.final_input, final_norm_, gradient.rounded, gradient.exact);
  for (size_t layer = blocks_.size(); layer-- > 0;) blocks_[layer].Backward(tape.blocks[layer], dropout, gradient);
  patches_.AccumulateGradient(patches, gradient.rounded, dropout);
  if (positions_.Trained()) {
    positions_.gradient.add_(gradient.exact.view({-1, shape_.PatchesPerTile(), shape_.width}).sum(0));
  }
}

}  // namespace reins
