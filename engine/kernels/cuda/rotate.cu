#include "engine/kernels/cuda/common.cuh"
#include "spec/page_size.h"

namespace reins::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 2 * Eight::kSize;
constexpr int kMaxHeadDim = 128;

// A thread's share of a head: eight values of its first half, and the eight of the second that they rotate with.
struct Halves {
  Eight low, high;
};

template <typename T>
__device__ Halves LoadHalves(const T* from, int head_dim) {
  return {Load(from), Load(from + head_dim / 2)};
}

template <typename T>
__device__ void StoreHalves(T* to, int head_dim, const Halves& x) {
  Store(to, x.low);
  Store(to + head_dim / 2, x.high);
}

__device__ Halves operator*(Halves a, const Halves& b) {
  REINS_EACH(i) a.low[i] *= b.low[i], a.high[i] *= b.high[i];
  return a;
}

// a + b * scale.
__device__ Halves Plus(Halves a, const Halves& b, float scale = 1) {
  REINS_EACH(i) a.low[i] += b.low[i] * scale, a.high[i] += b.high[i] * scale;
  return a;
}

__device__ Halves Scaled(const Halves& x, float scale) { return Plus({}, x, scale); }

// The whole warp calls it.
__device__ float HeadMean(const Halves& x, int head_dim) {
  float sum = 0;
  REINS_EACH(i) sum += x.low[i] + x.high[i];
  return LaneReduce(sum, Sum{}, head_dim / kPerThread) / head_dim;
}

// Which values of qkv a thread works on. Threads past the end repeat the last row, to keep their warp whole.
struct Place {
  __device__ Place(const RotationArgs& args, int64_t thread) {
    const int row_width = (args.heads + 2 * args.kv_heads) * args.head_dim;
    const auto row_threads = static_cast<uint32_t>(row_width / kPerThread);
    const auto head_threads = static_cast<uint32_t>(args.head_dim / kPerThread);
    const auto index = static_cast<uint32_t>(thread);
    exists = index / row_threads < args.rows;
    row = exists ? index / row_threads : args.rows - 1;
    head = index % row_threads / head_threads;
    in_head = index % head_threads * Eight::kSize;
    column = head * args.head_dim + in_head;
    at = static_cast<int64_t>(row) * row_width + column;
    is_q = head < args.heads;
    is_v = head >= args.heads + args.kv_heads;
  }

  int64_t at;
  int row, head, in_head, column;
  bool exists, is_q, is_v;
};

__device__ Halves Bias(const RotationArgs& args, const Place& place) {
  return args.bias != nullptr ? LoadHalves(args.bias + place.column, args.head_dim) : Halves{};
}

__device__ Halves NormWeight(const RotationArgs& args, const Place& place) {
  return LoadHalves((place.is_q ? args.q_norm : args.k_norm) + place.in_head, args.head_dim);
}

// The cosines, and the sines.
__device__ Halves Angles(const RotationArgs& args, const Place& place) {
  return LoadHalves(args.table + static_cast<int64_t>(args.positions[place.row]) * args.head_dim + place.in_head,
                    args.head_dim);
}

__device__ Halves Turn(const Halves& x, const Halves& angles, float direction) {
  const auto& [cos, sin] = angles;
  Halves turned;
  REINS_EACH(i) {
    turned.low[i] = x.low[i] * cos[i] - x.high[i] * sin[i] * direction;
    turned.high[i] = x.high[i] * cos[i] + x.low[i] * sin[i] * direction;
  }
  return turned;
}

__global__ void __launch_bounds__(kThreads) RotateKernel(RotateArgs args) {
  const RotationArgs& in = args.in;
  const Place place(in, ThreadInGrid());
  LetNextStart();
  const int slot = args.cache != nullptr && !place.is_q ? args.slots[place.row] : -1;
  const Halves bias = Bias(in, place);
  const Halves norm_weight = in.q_norm != nullptr ? NormWeight(in, place) : Halves{};
  const Halves angles = Angles(in, place);
  AwaitEarlier();
  Halves x = Plus(LoadHalves(in.qkv + place.at, in.head_dim), bias);
  if (in.q_norm != nullptr) {
    const float inverse_rms = rsqrtf(HeadMean(x * x, in.head_dim) + in.epsilon);
    if (!place.is_v) x = Scaled(x, inverse_rms) * norm_weight;
  }
  if (!place.is_v) x = Turn(x, angles, 1);
  if (!place.exists) return;

  StoreHalves(args.rotated + place.at, in.head_dim, x);
  if (slot < 0) return;
  const int64_t plane = slot / kPageTokens * 2 * in.kv_heads + (place.head - in.heads);
  StoreHalves(args.cache + (plane * kPageTokens + slot % kPageTokens) * in.head_dim + place.in_head, in.head_dim, x);
}

// Adds up, over the block, the threads that hold the same part of a head.
__device__ void StoreBlockSum(const Halves& x, int head_dim, float* to) {
  __shared__ float by_warp[kThreads / kWarp][kMaxHeadDim];
  const int head_threads = head_dim / kPerThread;
  const int lane = threadIdx.x % kWarp;
  __syncthreads();
  REINS_EACH(i) {
    float low = x.low[i];
    float high = x.high[i];
    for (int distance = head_threads; distance < kWarp; distance *= 2) {
      low += __shfl_xor_sync(kAllLanes, low, distance);
      high += __shfl_xor_sync(kAllLanes, high, distance);
    }
    if (lane < head_threads) {
      by_warp[threadIdx.x / kWarp][lane * Eight::kSize + i] = low;
      by_warp[threadIdx.x / kWarp][lane * Eight::kSize + i + head_dim / 2] = high;
    }
  }
  __syncthreads();
  if (threadIdx.x >= head_dim) return;
  float sum = 0;
  for (const auto& warp : by_warp) sum += warp[threadIdx.x];
  to[threadIdx.x] = sum;
}

template <bool kNormed>
__global__ void __launch_bounds__(kThreads) RotateBackwardKernel(RotateBackwardArgs args) {
  AwaitInputs();
  const RotationArgs& in = args.in;
  Halves d_q_norm{};
  Halves d_k_norm{};
  Halves d_bias{};
  // A thread keeps its columns, and takes one row in every `rows_at_once`.
  const int width = (in.heads + 2 * in.kv_heads) * in.head_dim;
  const Place first(in, ThreadInGrid());
  const bool takes_part = ThreadInGrid() < args.rows_at_once * (width / kPerThread);
  for (int done = 0; done < in.rows; done += args.rows_at_once) {
    Place place(in, ThreadInGrid() + static_cast<int64_t>(done) * (width / kPerThread));
    place.exists &= takes_part;
    const Bf16* const source = place.is_q ? args.d_q : place.is_v ? args.d_v : args.d_k;
    const int64_t head = place.is_q
                             ? static_cast<int64_t>(place.row) * in.heads + place.head
                             : static_cast<int64_t>(place.row) * in.kv_heads + (place.head - in.heads) % in.kv_heads;
    Halves d = LoadHalves(source + head * in.head_dim + place.in_head, in.head_dim);
    if (!place.is_v) d = Turn(d, Angles(in, place), -1);
    if (kNormed) {
      const Halves x = Plus(LoadHalves(in.qkv + place.at, in.head_dim), Bias(in, place));
      const float inverse_rms = rsqrtf(HeadMean(x * x, in.head_dim) + in.epsilon);
      const Halves unit = Scaled(x, inverse_rms);
      const Halves d_unit = d * NormWeight(in, place);
      const float along_unit = HeadMean(d_unit * unit, in.head_dim);
      if (place.exists && place.is_q) d_q_norm = Plus(d_q_norm, d * unit);
      if (place.exists && !place.is_q && !place.is_v) d_k_norm = Plus(d_k_norm, d * unit);
      if (!place.is_v) d = Scaled(Plus(d_unit, unit, -along_unit), inverse_rms);
    }
    if (!place.exists) continue;
    StoreHalves(in.qkv + place.at, in.head_dim, d);
    d_bias = Plus(d_bias, d);
  }
  if (args.d_bias_parts != nullptr && takes_part) StoreHalves(args.d_bias_parts + first.at, in.head_dim, d_bias);
  if (kNormed) {
    StoreBlockSum(d_q_norm, in.head_dim, args.d_norm_parts + 2 * blockIdx.x * in.head_dim);
    StoreBlockSum(d_k_norm, in.head_dim, args.d_norm_parts + (2 * blockIdx.x + 1) * in.head_dim);
  }
}

}  // namespace

int RotationBlocks(const RotationArgs& args, int rows) {
  return Blocks(static_cast<int64_t>(rows) * (args.heads + 2 * args.kv_heads) * args.head_dim, kThreads * kPerThread);
}

void Rotate(const RotateArgs& args, cudaStream_t stream) {
  Launch(RotateKernel, args, RotationBlocks(args.in, args.in.rows), kThreads, stream);
}

void RotateBackward(const RotateBackwardArgs& args, cudaStream_t stream) {
  Launch(args.in.q_norm != nullptr ? RotateBackwardKernel<true> : RotateBackwardKernel<false>, args,
         RotationBlocks(args.in, args.rows_at_once), kThreads, stream);
}

}  // namespace reins::cuda
