#pragma once

#include <cstdint>
#include <vector>

namespace reins {

struct ImageSize {
  int64_t width = 0;
  int64_t height = 0;

  bool operator==(const ImageSize&) const = default;
};

struct Bitmap {
  static constexpr int64_t kChannels = 3;

  explicit Bitmap(ImageSize of) : size(of), pixels(of.width * of.height * kChannels) {}

  int64_t RowBytes() const { return size.width * kChannels; }
  uint8_t* Row(int64_t y) { return pixels.data() + (y * RowBytes()); }
  const uint8_t* Row(int64_t y) const { return pixels.data() + (y * RowBytes()); }
  uint8_t* At(int64_t x, int64_t y) { return Row(y) + (x * kChannels); }
  const uint8_t* At(int64_t x, int64_t y) const { return Row(y) + (x * kChannels); }

  ImageSize size;
  std::vector<uint8_t> pixels;  // [height, width, red green blue]
};

}  // namespace reins
