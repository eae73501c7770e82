#pragma once

// How SmolVLM cuts an image into the squares that its vision tower reads.

#include <cstdint>
#include <optional>
#include <vector>

#include "data/images/bitmap.h"

namespace reins {

struct Tiling {
  int64_t tile = 0;                     // The side of a square.
  std::optional<int64_t> longest_edge;  // Every image is first scaled to this, up or down.
  bool split = true;
};

// The squares of an image, row by row. One of the whole image follows them, and is the only one if there are no rows.
struct TileGrid {
  int64_t rows = 0;
  int64_t columns = 0;

  int64_t Tiles() const { return (rows * columns) + 1; }
};

TileGrid PlanTiles(ImageSize size, const Tiling& tiling);

// As Tiles::pixels.
std::vector<uint8_t> CutTiles(Bitmap image, const Tiling& tiling);

}  // namespace reins
