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

__global__ void __launch_bounds__(kMaxNormWidth / Eight::kSize) AddNormKernel(AddNormArgs args) {
  AwaitInputs();
  const int column = threadIdx.x * Eight::kSize;
  const int64_t at = static_cast<int64_t>(blockIdx.x) * args.width + column;
  const bool active = column < args.width;

  Eight x = active && args.residual != nullptr ? Load(args.residual + at) : Eight{};
  const Eight delta = active && args.delta != nullptr ? Load(args.delta + at) : Eight{};
  const Eight weight = active ? Load(args.weight + column) : Eight{};
  REINS_EACH(i) x[i] += delta[i];
  const float inverse_rms = rsqrtf(RowMean(x, x, args.width) + args.epsilon);
  if (!active) return;
  Store(args.sum + at, x);
  REINS_EACH(i) x[i] *= inverse_rms * weight[i];
  Store(args.normed + at, x);
}

__global__ void __launch_bounds__(kMaxNormWidth / Eight::kSize) AddNormBackwardKernel(AddNormBackwardArgs args) {
  AwaitInputs();
  const int column = threadIdx.x * Eight::kSize;
  const bool active = column < args.width;
  const Eight weight = active ? Load(args.weight + column) : Eight{};

  Eight d_weight{};
  for (int row = blockIdx.x; row < args.rows; row += gridDim.x) {
    const int64_t at = static_cast<int64_t>(row) * args.width + column;
    Eight unit = active ? Load(args.sum + at) : Eight{};
    Eight d_unit = active ? Load(args.d_normed + at) : Eight{};
    Eight d_sum = active ? Load(args.d_sum + at) : Eight{};
    const float inverse_rms = rsqrtf(RowMean(unit, unit, args.width) + args.epsilon);
    REINS_EACH(i) {
      unit[i] *= inverse_rms;
      d_weight[i] += d_unit[i] * unit[i];
      d_unit[i] *= weight[i];
    }
    const float along_unit = RowMean(d_unit, unit, args.width);
    REINS_EACH(i) d_sum[i] += (d_unit[i] - unit[i] * along_unit) * inverse_rms;
    if (active) {
      Store(args.d_sum + at, d_sum);
      Store(args.d_normed + at, d_sum);
    }
  }
  if (active) Store(args.d_weight_parts + static_cast<int64_t>(blockIdx.x) * args.width + column, d_weight);
}

}  // namespace

void AddNorm(const AddNormArgs& args, cudaStream_t stream) {
  Launch(AddNormKernel, args, args.rows, RowThreads(args.width), stream);
}

void AddNormBackward(const AddNormBackwardArgs& args, cudaStream_t stream) {
  Launch(AddNormBackwardKernel, args, args.parts, RowThreads(args.width), stream);
}

}  // namespace reins::cuda
