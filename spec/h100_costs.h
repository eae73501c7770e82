#pragma once

// Estimates of the seconds that one H100 80GB HBM3 spends on its part of a job, in bfloat16. A `share` is what one rank
// of a tensor group holds of a model. docs/reference/scaling.md says which rates were measured and which are assumed.

#include <cstdint>

#include "spec/model_shape.h"

namespace reins::h100 {

inline constexpr int64_t kMemoryBytes = int64_t{79} << 30;

// A sustained bfloat16 matrix product, and a copy within the device.
inline constexpr double kFlopsPerSecond = 704e12;
inline constexpr double kBytesPerSecond = 3.04e12;
inline constexpr double kBytesPerValue = 2;

// What a GPU sends to others, in bytes a second.
inline constexpr double kNvlinkRate = 360e9;
inline constexpr double kInfinibandRate = 45e9;

// The weights that a token is multiplied by: in the blocks, and in the head.
double BodyWeights(const ModelShape& shape);
double HeadWeights(const ModelShape& shape);

// Of one pair of a query and a key, over all heads and layers.
double AttentionFlops(const ModelShape& shape);
double CachedBytesPerToken(const ModelShape& shape);

struct PassWork {
  double rows = 0;
  double scored_rows = 0;  // Those that go through the head.
  double attended = 0;     // Pairs of a query and a key.
};

double Forward(const ModelShape& share, const PassWork& work);
// LoRA spares the products that give the weights' gradients.
double Backward(const ModelShape& share, const PassWork& work, bool lora);
// What the host needs to launch a forward pass, however small.
double Launches(const ModelShape& share);
// Finding where top-p or top-k cuts the distributions of `rows` tokens.
double Truncation(const ModelShape& share, double rows);
double OptimizerStep(double parameters);

// A decode step without its reads of the cache, and those reads.
double DecodeStep(const ModelShape& share, double rows);
double CacheReads(const ModelShape& share, double tokens);

// Ranks that exchange data: `size` of them, `stride` apart.
class Ring {
 public:
  Ring(int64_t size, int64_t stride, int64_t gpus_per_node, bool one_node);

  // An all-gather, a reduce-scatter or an all-to-all, done in `calls` parts, of `bytes` of which each rank has or gets
  // an equal part. An all-reduce moves twice its bytes.
  double Exchange(double bytes, double calls) const;

 private:
  int64_t size_;
  double rate_ = kNvlinkRate;
  double latency_;
};

}  // namespace reins::h100
