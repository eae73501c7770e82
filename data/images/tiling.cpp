#include "data/images/tiling.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "data/images/resample.h"

namespace reins {
namespace {

constexpr int64_t kLongestScaledEdge = 4096;

int64_t LongEdge(ImageSize size) { return std::max(size.width, size.height); }

// The short edge is rounded down, and then up to a multiple. In doubles, which can fall just short of a whole number,
// because Transformers' do.
ImageSize WithLongEdge(ImageSize size, int64_t edge, int64_t multiple) {
  const double aspect = static_cast<double>(size.width) / static_cast<double>(size.height);
  const auto rounded = [&](double side) { return RoundUp(static_cast<int64_t>(side), multiple); };
  if (size.width >= size.height) return {.width = edge, .height = rounded(static_cast<double>(edge) / aspect)};
  return {.width = rounded(static_cast<double>(edge) * aspect), .height = edge};
}

ImageSize AtLeast(ImageSize size, int64_t side) {
  return {.width = std::max(size.width, side), .height = std::max(size.height, side)};
}

ImageSize Scaled(ImageSize size, const Tiling& tiling) {
  if (!tiling.longest_edge) return size;
  size = AtLeast(WithLongEdge(size, *tiling.longest_edge, 2), 1);
  return LongEdge(size) > kLongestScaledEdge ? AtLeast(WithLongEdge(size, kLongestScaledEdge, 1), 1) : size;
}

}  // namespace

TileGrid PlanTiles(ImageSize size, const Tiling& tiling) {
  const int64_t tile = tiling.tile;
  size = Scaled(size, tiling);
  if (!tiling.split || LongEdge(size) <= tile) return {};
  size = AtLeast(WithLongEdge(size, RoundUp(LongEdge(size), tile), tile), tile);
  return {.rows = size.height / tile, .columns = size.width / tile};
}

std::vector<uint8_t> CutTiles(Bitmap image, const Tiling& tiling) {
  const int64_t tile = tiling.tile;
  const TileGrid grid = PlanTiles(image.size, tiling);
  const ImageSize scaled = Scaled(image.size, tiling);
  image = Resample(std::move(image), scaled);
  if (grid.rows > 0) image = Resample(std::move(image), {.width = grid.columns * tile, .height = grid.rows * tile});

  std::vector<uint8_t> pixels;
  pixels.reserve(grid.Tiles() * tile * tile * Bitmap::kChannels);
  const auto append = [&](const Bitmap& from, int64_t left, int64_t top) {
    for (int64_t y = top; y < top + tile; ++y) pixels.insert(pixels.end(), from.At(left, y), from.At(left + tile, y));
  };
  for (int64_t row = 0; row < grid.rows; ++row) {
    for (int64_t column = 0; column < grid.columns; ++column) append(image, column * tile, row * tile);
  }
  append(Resample(std::move(image), {.width = tile, .height = tile}), 0, 0);
  return pixels;
}

}  // namespace reins
