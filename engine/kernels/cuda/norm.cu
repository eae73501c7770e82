#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

// In both kernels a block holds one row in registers, eight values a thread.
int RowThreads(int width) { return static_cast<int>(RoundUp(width / Eight::kSize, kWarp)); }

__device__ float RowMean(const Eight& a, const Eight& b, int width) {
  float sum = 0;
  REINS_EACH(i) sum += a[i] * b[i];
  return BlockReduce(sum, Sum{}, 0.0F) / width;
}

// Threads past the row's end keep their zeros.
__device__ void Centre(Eight& x, bool active, int width) {
  const float mean = RowMean(x, {{1, 1, 1, 1, 1, 1, 1, 1}}, width);
  REINS_EACH(i) x[i] -= active ? mean : 0;
}

template <bool kLayerNorm>
__global__ void __launch_bounds__(kMaxNormWidth / Eight::kSize) AddNormKernel(AddNormArgs args) {
  LetNextStart();
  const int column = threadIdx.x * Eight::kSize;
  const int64_t at = static_cast<int64_t>(blockIdx.x) * args.width + column;
  const bool active = column < args.width;
  const Eight weight = active ? Load(args.weight + column) : Eight{};
  AwaitEarlier();

  Eight x = active && args.residual != nullptr ? Load(args.residual + at) : Eight{};
  const Eight delta = active && args.delta != nullptr ? Load(args.delta + at) : Eight{};
  REINS_EACH(i) x[i] += delta[i];
  if (active) Store(args.sum + at, x);
  if (kLayerNorm) Centre(x, active, args.width);
  const float inverse_rms = rsqrtf(RowMean(x, x, args.width) + args.epsilon);
  if (!active) return;
  REINS_EACH(i) x[i] *= inverse_rms * weight[i];
  if (kLayerNorm) {
    const Eight bias = Load(args.bias + column);
    REINS_EACH(i) x[i] += bias[i];
  }
  Store(args.normed + at, x);
}

template <bool kLayerNorm>
__global__ void __launch_bounds__(kMaxNormWidth / Eight::kSize) AddNormBackwardKernel(AddNormBackwardArgs args) {
  AwaitInputs();
  const int column = threadIdx.x * Eight::kSize;
  const bool active = column < args.width;
  const Eight weight = active ? Load(args.weight + column) : Eight{};

  Eight d_weight{};
  Eight d_bias{};
  for (int row = blockIdx.x; row < args.rows; row += gridDim.x) {
    const int64_t at = static_cast<int64_t>(row) * args.width + column;
    Eight unit = active ? Load(args.sum + at) : Eight{};
    Eight d_unit = active ? Load(args.d_normed + at) : Eight{};
    Eight d_sum = active ? Load(args.d_sum + at) : Eight{};
    if (kLayerNorm) Centre(unit, active, args.width);
    const float inverse_rms = rsqrtf(RowMean(unit, unit, args.width) + args.epsilon);
    REINS_EACH(i) {
      unit[i] *= inverse_rms;
      d_weight[i] += d_unit[i] * unit[i];
      d_bias[i] += d_unit[i];
      d_unit[i] *= weight[i];
    }
    if (kLayerNorm) Centre(d_unit, active, args.width);
    const float along_unit = RowMean(d_unit, unit, args.width);
    REINS_EACH(i) d_sum[i] += (d_unit[i] - unit[i] * along_unit) * inverse_rms;
    if (active) {
      Store(args.d_sum + at, d_sum);
      Store(args.d_normed + at, d_sum);
    }
  }
  if (!active) return;
  const int64_t part = static_cast<int64_t>(blockIdx.x) * args.width + column;
  Store(args.d_weight_parts + part, d_weight);
  if (kLayerNorm) Store(args.d_bias_parts + part, d_bias);
}

}  // namespace

void AddNorm(const AddNormArgs& args, cudaStream_t stream) {
  Launch(args.bias != nullptr ? AddNormKernel<true> : AddNormKernel<false>, args, args.rows, RowThreads(args.width),
         stream);
}

void AddNormBackward(const AddNormBackwardArgs& args, cudaStream_t stream) {
  Launch(args.d_bias_parts != nullptr ? AddNormBackwardKernel<true> : AddNormBackwardKernel<false>, args, args.parts,
         RowThreads(args.width), stream);
}

}  // namespace reins::cuda
