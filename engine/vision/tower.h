#pragma once

#include <vector>

#include "engine/vision/tower_block.h"
#include "spec/image.h"

namespace reins {

// Some tiles of one image.
struct Pixels {
  Tensor values;  // uint8 [tiles, side, side, 3].
  std::array<float, 3> mean, deviation;
};

// SmolVLM's vision encoder and connector. It reads its weights in place, so it sees every update.
class Tower {
 public:
  // `shape` is that of this rank's slices. `kernels` and `read_tiles` outlive it.
  Tower(const VisionShape& shape, const TowerParameters& parameters, const ModelWeights& weights,
        const Kernels& kernels, const Group& tensor, const TileReader& read_tiles);

  const VisionShape& shape() const { return shape_; }
  const Kernels& kernels() const { return kernels_; }
  const Linear& connector() const { return connector_; }
  bool Trained() const { return std::ranges::any_of(blocks_, &TowerBlock::Trained); }

  // Decodes an image into host memory. Any thread may call it.
  Pixels Read(const Image& image) const;

  // From pixels on the device to the connector's input: [tiles * tokens a tile, merge * merge * width].
  Tensor Encode(const Pixels& pixels, DropoutKey dropout) const;
  // Adds to the weights' gradients, given that of Encode's result. It encodes again, into `memory`.
  void Backward(const Pixels& pixels, const Tensor& d_encoded, DropoutKey dropout, Arena memory) const;

 private:
  struct Tape;

  Tensor Patches(const Pixels& pixels) const;
  Tensor Forward(const Tensor& patches, DropoutKey dropout, Tape* tape) const;

  VisionShape shape_;
  const Kernels& kernels_;
  const TileReader& read_tiles_;
  Linear patches_;
  Parameter positions_;
  std::vector<TowerBlock> blocks_;
  Norm final_norm_;
  Linear connector_;
};

}  // namespace reins
