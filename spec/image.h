#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace reins {

// A picture in a conversation. It travels as its file, which is far smaller than its tiles, and is decoded by workers.
struct Image {
  std::shared_ptr<const std::string> file;  // The bytes of a PNG, a JPEG or the like.
  int32_t tiles = 0;                        // How many the model's processor cuts it into.
};

// Those of one prompt, in order. Each tile gives VisionShape::TokensPerTile() embeddings, and together they take the
// place of the first image tokens of the prompt and its continuation. Any further image token is one like any other.
using Images = std::vector<Image>;

// An image as the vision tower reads it.
struct Tiles {
  std::vector<uint8_t> pixels;  // [tiles, VisionShape::tile, VisionShape::tile, red green blue].
  // The tower's input is (pixel / 255 - mean) / deviation, by channel.
  std::array<float, 3> mean{0.5F, 0.5F, 0.5F};
  std::array<float, 3> deviation{0.5F, 0.5F, 0.5F};
};

// Several threads call it at once. A damaged file throws InputError.
using TileReader = std::function<Tiles(const Image& image)>;

}  // namespace reins
