// Top-k and top-p without sorting: a radix search on each logit's distance below the row's largest. Weights are
// integers, so the atomics' order cannot change a result.

#include <cub/block/block_scan.cuh>

#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 1024;
constexpr int kDigitBits = 10;
constexpr int kKeyBits = 3 * kDigitBits;
constexpr uint32_t kLastKey = (1U << kKeyBits) - 1;
// Keys span 64 nats, in steps finer than float32's at a logit's usual size. Anything less likely shares the last key.
constexpr float kKeysPerNat = 1 << (kKeyBits - 6);
constexpr float kMassOfLargest = 0x1p40F;
static_assert(kThreads == 1 << kDigitBits, "a thread scans one bin");

using Weight = unsigned long long;

struct Row {
  template <typename Visit>
  __device__ void ForEach(Visit visit) const {
    ForEachInRow(logits, vocab, [&](int, float logit) { visit(logit); });
  }

  __device__ float Nats(float logit) const { return (largest - logit) * inverse_temperature; }
  __device__ uint32_t Key(float logit) const { return min(__float2uint_rz(Nats(logit) * kKeysPerNat), kLastKey); }

  const float* logits;
  int vocab;
  float inverse_temperature;
  float largest;
};

// The least key at which the weight of all keys up to it reaches needed(total). Keys above `limit` weigh nothing.
template <typename Weigh, typename Needed>
__device__ uint32_t SearchKey(const Row& row, uint32_t limit, Weigh weigh, Needed needed) {
  using Scan = cub::BlockScan<Weight, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ Weight bins[kThreads];
  __shared__ Weight remaining;
  __shared__ uint32_t found;

  uint32_t prefix = 0;
  Weight wanted = 0;
  for (int shift = kKeyBits - kDigitBits; shift >= 0; shift -= kDigitBits) {
    bins[threadIdx.x] = 0;
    __syncthreads();
    if (threadIdx.x == 0) found = kThreads - 1;  // Stands only if the logits are NaN.
    Weight in_last_bin = 0;                      // At a low temperature nearly all fall there, and would queue for it.
    row.ForEach([&](float logit) {
      const uint32_t key = row.Key(logit);
      if (key > limit || key >> (shift + kDigitBits) != prefix) return;
      const uint32_t bin = (key >> shift) % kThreads;
      const Weight weight = weigh(logit);
      if (bin == kThreads - 1) {
        in_last_bin += weight;
      } else if (weight != 0) {
        atomicAdd(&bins[bin], weight);
      }
    });
    in_last_bin = BlockReduce(in_last_bin, Sum{}, Weight{0});

    const Weight own = threadIdx.x == kThreads - 1 ? in_last_bin : bins[threadIdx.x];
    Weight before = 0;
    Weight total = 0;
    Scan(storage).ExclusiveSum(own, before, total);
    if (shift == kKeyBits - kDigitBits) wanted = min(max(needed(total), Weight{1}), total);
    if (before < wanted && wanted <= before + own) {
      found = threadIdx.x;
      remaining = wanted - before;
    }
    __syncthreads();
    prefix = (prefix << kDigitBits) | found;
    wanted = remaining;
  }
  return prefix;
}

__global__ void __launch_bounds__(kThreads) ThresholdsKernel(ThresholdArgs args) {
  const float* const sampling = args.sampling + blockIdx.x * args.sampling_stride;
  AwaitInputs();
  const float top_k = sampling[1];
  const float top_p = sampling[2];
  const bool by_k = top_k > 0 && top_k < args.vocab;
  if (!by_k && top_p >= 1) {
    if (threadIdx.x == 0) args.thresholds[blockIdx.x] = -INFINITY;
    return;
  }

  Row row{args.logits + static_cast<int64_t>(blockIdx.x) * args.vocab, args.vocab, sampling[0], -INFINITY};
  row.ForEach([&](float logit) { row.largest = max(row.largest, logit); });
  row.largest = BlockReduce(row.largest, Max{}, -INFINITY);

  uint32_t limit = kLastKey;
  if (by_k) {
    limit = SearchKey(row, limit, [](float) { return Weight{1}; }, [&](Weight) { return static_cast<Weight>(top_k); });
  }
  if (top_p < 1) {
    limit = SearchKey(
        row, limit, [&](float logit) { return __float2ull_rn(__expf(-row.Nats(logit)) * kMassOfLargest); },
        [&](Weight total) { return __double2ull_ru(static_cast<double>(total) * top_p); });
  }

  float negated_least = -INFINITY;
  row.ForEach([&](float logit) {
    if (row.Key(logit) <= limit) negated_least = max(negated_least, -logit);
  });
  negated_least = BlockReduce(negated_least, Max{}, -INFINITY);
  if (threadIdx.x == 0) args.thresholds[blockIdx.x] = -negated_least;
}

}  // namespace

void Thresholds(const ThresholdArgs& args, cudaStream_t stream) {
  Launch(ThresholdsKernel, args, args.rows, kThreads, stream);
}

}  // namespace reins::cuda
