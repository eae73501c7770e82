#include "data/images/resample.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <numbers>
#include <numeric>
#include <span>

#include "data/vectorised.h"

namespace reins {
namespace {

constexpr double kLobes = 3;
constexpr int kFractionBits = 22;  // Of a weight. With a pixel's 8, a sum that overshoots still fits in an int32.
constexpr int64_t kLanes = 32;     // Bytes whose sums stay in registers.

double Sinc(double x) { return x == 0 ? 1 : std::sin(x * std::numbers::pi) / (x * std::numbers::pi); }
double Lanczos(double x) { return x >= -kLobes && x < kLobes ? Sinc(x) * Sinc(x / kLobes) : 0; }

// One output line is a weighted sum of input lines that lie next to each other.
struct Window {
  int64_t first = 0;
  std::vector<int32_t> weights;
};

// The order of these operations decides the last bit of a weight.
std::vector<Window> Windows(int64_t inputs, int64_t outputs) {
  const double step = static_cast<double>(inputs) / static_cast<double>(outputs);
  const double stretch = std::max(step, 1.0);
  std::vector<Window> windows(outputs);
  std::vector<double> exact;
  for (int64_t output = 0; output < outputs; ++output) {
    const double centre = (static_cast<double>(output) + 0.5) * step;
    const auto edge = [&](double side) {
      return std::clamp<int64_t>(std::floor(centre + (side * kLobes * stretch) + 0.5), 0, inputs);
    };
    Window& window = windows[output];
    window.first = edge(-1);
    exact.resize(edge(1) - window.first);
    for (int64_t i = 0; i < std::ssize(exact); ++i) {
      exact[i] = Lanczos((static_cast<double>(window.first + i) - centre + 0.5) * (1 / stretch));
    }
    const double total = std::accumulate(exact.begin(), exact.end(), 0.0);
    window.weights.reserve(exact.size());
    for (const double weight : exact) window.weights.push_back(std::lround(weight / total * (1 << kFractionBits)));
  }
  return windows;
}

template <int64_t kCount>
[[gnu::always_inline]] inline void BlendBytes(const uint8_t* first, int64_t line_bytes,
                                              std::span<const int32_t> weights, uint8_t* __restrict output) {
  int32_t sums[kCount];
  std::ranges::fill(sums, 1 << (kFractionBits - 1));
  for (const int32_t weight : weights) {
#pragma GCC unroll 1
    for (int64_t i = 0; i < kCount; ++i) sums[i] += weight * first[i];
    first += line_bytes;
  }
  for (int64_t i = 0; i < kCount; ++i) output[i] = std::clamp(sums[i] >> kFractionBits, 0, UINT8_MAX);
}

REINS_VECTORISED void BlendLines(const uint8_t* inputs, int64_t line_bytes, std::span<const Window> windows,
                                 uint8_t* outputs) {
  for (const Window& window : windows) {
    const uint8_t* first = inputs + (window.first * line_bytes);
    int64_t at = 0;
    for (; at + kLanes <= line_bytes; at += kLanes)
      BlendBytes<kLanes>(first + at, line_bytes, window.weights, outputs + at);
    for (; at < line_bytes; ++at) BlendBytes<1>(first + at, line_bytes, window.weights, outputs + at);
    outputs += line_bytes;
  }
}

Bitmap WithHeight(Bitmap source, int64_t height) {
  if (height == source.size.height) return source;
  Bitmap result({.width = source.size.width, .height = height});
  BlendLines(source.Row(0), source.RowBytes(), Windows(source.size.height, height), result.Row(0));
  return result;
}

// A band of rows at a time is turned on its side, so that its columns are lines that vector instructions can blend.
Bitmap WithWidth(Bitmap source, int64_t width) {
  if (width == source.size.width) return source;
  const std::vector<Window> windows = Windows(source.size.width, width);
  Bitmap result({.width = width, .height = source.size.height});
  Bitmap before({.width = kLanes, .height = source.size.width});
  Bitmap after({.width = kLanes, .height = width});
  const auto copy_pixels = [](const uint8_t* from, int64_t from_step, uint8_t* to, int64_t to_step, int64_t count) {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + (i * to_step), from + (i * from_step), Bitmap::kChannels);
  };
  for (int64_t top = 0; top < source.size.height; top += kLanes) {
    const int64_t rows = std::min(kLanes, source.size.height - top);
    for (int64_t x = 0; x < source.size.width; ++x) {
      copy_pixels(source.At(x, top), source.RowBytes(), before.Row(x), Bitmap::kChannels, rows);
    }
    BlendLines(before.Row(0), before.RowBytes(), windows, after.Row(0));
    for (int64_t y = 0; y < rows; ++y) {
      copy_pixels(after.At(y, 0), after.RowBytes(), result.Row(top + y), Bitmap::kChannels, width);
    }
  }
  return result;
}

}  // namespace

// Each pass rounds to bytes, so their order shows in the result.
Bitmap Resample(Bitmap source, ImageSize size) {
  const int64_t rows_lost = source.size.height - size.height;
  if (rows_lost > 0 && rows_lost > 2 * (source.size.width - size.width)) {
    return WithWidth(WithHeight(std::move(source), size.height), size.width);
  }
  return WithHeight(WithWidth(std::move(source), size.width), size.height);
}

}  // namespace reins
