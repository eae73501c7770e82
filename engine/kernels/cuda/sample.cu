// Inverts the distribution in two levels: every chunk of a row is summed by a block of its own, so that one row can
// fill the GPU, and then one block a row picks a chunk and a token in it.

#include <cub/block/block_scan.cuh>

#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = kMaxSampleChunks;
constexpr int kPerThread = kSampleChunk / kThreads;

// Reads logits after temperature, with -inf for those cut or past the end.
struct ScaledRow {
  __device__ explicit ScaledRow(const SampleArgs& args)
      : logits(args.logits + static_cast<int64_t>(blockIdx.x) * args.vocab),
        vocab(args.vocab),
        inverse_temperature(args.sampling[blockIdx.x * 3]),
        threshold(args.thresholds[blockIdx.x]) {}

  __device__ float operator[](int token) const {
    const float logit = token < vocab ? logits[token] : -INFINITY;
    return logit < threshold ? -INFINITY : __fmul_rn(logit, inverse_temperature);
  }

  const float* logits;
  int vocab;
  float inverse_temperature, threshold;
};

__global__ void __launch_bounds__(kThreads) SumChunksKernel(SampleArgs args) {
  AwaitInputs();
  const ScaledRow row(args);
  float scaled[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) scaled[i] = row[blockIdx.y * kSampleChunk + i * kThreads + threadIdx.x];
  ExpSum sum;
  sum.Add(scaled);
  sum = sum.OverBlock();
  if (threadIdx.x == 0) reinterpret_cast<ExpSum*>(args.chunk_sums)[blockIdx.x * args.chunks + blockIdx.y] = sum;
}

struct Pick {
  int index;
  double within;  // Where in that item's weight the point fell, from 0 to 1.
};

// Lays the block's weights end to end, and finds the item at `fraction` of their total. It takes the last item with
// weight that starts at or before that point, so rounding can never pick one without.
template <int kCount>
__device__ Pick PickWeighted(const float (&weights)[kCount], double fraction) {
  using Scan = cub::BlockScan<double, kThreads, cub::BLOCK_SCAN_WARP_SCANS>;
  __shared__ typename Scan::TempStorage storage;
  __shared__ double within;

  double start = 0;
  double total = 0;
#pragma unroll
  for (const float weight : weights) start += weight;
  Scan(storage).ExclusiveSum(start, start, total);

  const double point = fraction * total;
  Pick own{-1, 0};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    if (weights[i] > 0 && start <= point)
      own = {static_cast<int>(threadIdx.x) * kCount + i, (point - start) / weights[i]};
    start += weights[i];
  }
  const int index = BlockReduce(own.index, Max{}, -1);
  if (own.index == index) within = own.within;
  __syncthreads();
  return {max(index, 0), within};  // Nothing is picked only if the logits are NaN, which the log-prob then shows.
}

__global__ void __launch_bounds__(kThreads) DrawKernel(SampleArgs args) {
  AwaitInputs();
  const ScaledRow row(args);
  const auto* const chunk_sums = reinterpret_cast<const ExpSum*>(args.chunk_sums) + blockIdx.x * args.chunks;
  const ExpSum own = threadIdx.x < args.chunks ? chunk_sums[threadIdx.x] : ExpSum{};
  const ExpSum total = own.OverBlock();
  const float chunk_weight[] = {own.scaled * __expf(own.peak - total.peak)};
  const Pick chunk = PickWeighted(chunk_weight, args.uniforms[blockIdx.x]);

  const int first = chunk.index * kSampleChunk;
  const float peak = chunk_sums[chunk.index].peak;
  float weights[kPerThread];
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) weights[i] = __expf(row[first + threadIdx.x * kPerThread + i] - peak);
  const int token = first + PickWeighted(weights, chunk.within).index;
  if (threadIdx.x != 0) return;
  args.tokens[blockIdx.x] = token;
  args.log_probs[blockIdx.x] = total.LogShare(row[token]);
}

}  // namespace

void Sample(const SampleArgs& args, cudaStream_t stream) {
  Launch(SumChunksKernel, args, dim3(args.rows, args.chunks), kThreads, stream);
  Launch(DrawKernel, args, args.rows, kThreads, stream);
}

}  // namespace reins::cuda
