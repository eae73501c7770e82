#include "spec/h100_costs.h"

#include <algorithm>
#include <cmath>

namespace reins::h100 {
namespace {

// Fitted to the phases in docs/performance.md. The first four are fractions of the card's ceilings.
constexpr double kProductEfficiency = 0.97;
constexpr double kAttentionEfficiency = 0.75;
constexpr double kAttentionBackwardEfficiency = 0.43;
constexpr double kStreamingEfficiency = 0.8;
// A decode step's kernels' ramps and the gaps between them, which are mostly hidden when rows are few.
constexpr double kDecodeSecondsPerLayer = 33e-6;
constexpr double kFewRowsSecondsPerLayer = 19e-6;
constexpr double kFewRows = 64;
constexpr double kTruncationBytesPerLogit = 52;

// Assumed.
constexpr double kLaunchSecondsPerLayer = 100e-6;
constexpr double kNvlinkLatency = 10e-6;
constexpr double kInfinibandLatency = 30e-6;

// Counted roughly from what the kernels read and write.
constexpr double kBytesPerSampledLogit = 8;
constexpr double kBytesPerLogitGradient = 4;
constexpr double kOptimizerBytesPerParameter = 38;

double Streaming(double bytes) { return bytes / (kStreamingEfficiency * kBytesPerSecond); }

double Products(const ModelShape& share, const PassWork& work) {
  return 2 * ((work.rows * BodyWeights(share)) + (work.scored_rows * HeadWeights(share))) /
         (kProductEfficiency * kFlopsPerSecond);
}

// Norms and the float32 residual stream, and rotation.
double BytesBetweenProducts(const ModelShape& share) {
  return static_cast<double>(share.layers * ((24 * share.width) + (4 * share.QkvWidth())));
}

// What the gate costs where a product does not hide it.
double GateBytes(const ModelShape& share) { return static_cast<double>(share.layers * 6 * share.mlp_width); }

double Logits(const ModelShape& share, double rows) {
  return rows * HeadWeights(share) / static_cast<double>(share.width);
}

double QueryValues(const ModelShape& share) { return static_cast<double>(share.layers * share.QueryWidth()); }

}  // namespace

double BodyWeights(const ModelShape& shape) {
  return static_cast<double>(shape.layers * shape.width *
                             (shape.QkvWidth() + shape.QueryWidth() + (3 * shape.mlp_width)));
}

double HeadWeights(const ModelShape& shape) {
  return static_cast<double>(shape.width * (shape.scalar_head ? 1 : shape.vocab));
}

double AttentionFlops(const ModelShape& shape) { return 4 * QueryValues(shape); }

double CachedBytesPerToken(const ModelShape& shape) {
  return kBytesPerValue * static_cast<double>(2 * shape.layers * shape.KvWidth());
}

double Forward(const ModelShape& share, const PassWork& work) {
  return Products(share, work) + (work.attended * AttentionFlops(share) / (kAttentionEfficiency * kFlopsPerSecond)) +
         Streaming(work.rows * BytesBetweenProducts(share));
}

double Backward(const ModelShape& share, const PassWork& work, bool lora) {
  constexpr double kAttentionPasses = 2.5;
  constexpr double kStreamingPasses = 1.5;
  const double bytes_per_row = (kStreamingPasses * BytesBetweenProducts(share)) + GateBytes(share);
  return ((lora ? 1 : 2) * Products(share, work)) +
         (kAttentionPasses * work.attended * AttentionFlops(share) / (kAttentionBackwardEfficiency * kFlopsPerSecond)) +
         Streaming((work.rows * bytes_per_row) + (kBytesPerLogitGradient * Logits(share, work.scored_rows)));
}

double Launches(const ModelShape& share) { return static_cast<double>(share.layers) * kLaunchSecondsPerLayer; }

double Truncation(const ModelShape& share, double rows) {
  return Streaming(kTruncationBytesPerLogit * Logits(share, rows));
}

double OptimizerStep(double parameters) { return Streaming(kOptimizerBytesPerParameter * parameters); }

double DecodeStep(const ModelShape& share, double rows) {
  const double weights = BodyWeights(share) + HeadWeights(share);
  // Reading the weights and multiplying by them overlap, but only in part where they take about as long.
  // Not std::hypot, which would make the program need glibc 2.35.
  const double reading = kBytesPerValue * weights / kBytesPerSecond;
  const double multiplying = 2 * weights * rows / kFlopsPerSecond;
  return std::sqrt((reading * reading) + (multiplying * multiplying)) +
         (static_cast<double>(share.layers) * (rows <= kFewRows ? kFewRowsSecondsPerLayer : kDecodeSecondsPerLayer)) +
         Streaming((rows * (BytesBetweenProducts(share) + GateBytes(share))) +
                   (kBytesPerSampledLogit * Logits(share, rows)));
}

double CacheReads(const ModelShape& share, double tokens) { return Streaming(tokens * CachedBytesPerToken(share)); }

Ring::Ring(int64_t size, int64_t stride, int64_t gpus_per_node, bool one_node) : size_(size), latency_(kNvlinkLatency) {
  if (one_node || gpus_per_node % (size * stride) == 0) return;
  // Each member on a node has a network card of its own.
  const int64_t cards = std::clamp<int64_t>(gpus_per_node / stride, 1, size);
  rate_ = std::min(kNvlinkRate, static_cast<double>(cards) * kInfinibandRate);
  latency_ = kInfinibandLatency;
}

double Ring::Exchange(double bytes, double calls) const {
  if (size_ == 1) return 0;
  return (calls * latency_) + (bytes * static_cast<double>(size_ - 1) / static_cast<double>(size_) / rate_);
}

}  // namespace reins::h100
