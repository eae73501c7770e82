#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) AdamWKernel(AdamWArgs args) {
  AwaitEarlier();  // The next kernel may read weights as soon as it starts, so it must not start early.
  const int64_t at = ThreadInGrid() * Eight::kSize;
  if (at >= args.elements) return;
  const Eight gradient = Load(args.gradient + at);
  Eight master = Load(args.master + at);
  Eight mean = Load(args.mean + at);
  Eight variance = Load(args.variance + at);
  REINS_EACH(i) {
    const float g = gradient[i] * args.gradient_scale;
    mean[i] += args.mean_rate * (g - mean[i]);
    variance[i] += args.variance_rate * (g * g - variance[i]);
    const float denominator = sqrtf(variance[i]) * args.inverse_root_correction + args.epsilon;
    master[i] = master[i] * args.decay_factor - args.step_size * mean[i] / denominator;
  }
  Store(args.master + at, master);
  Store(args.mean + at, mean);
  Store(args.variance + at, variance);
  Store(args.weight + at, master);
}

}  // namespace

void AdamW(const AdamWArgs& args, cudaStream_t stream) {
  Launch(AdamWKernel, args, Blocks(args.elements, kThreads * Eight::kSize), kThreads, stream);
}

}  // namespace reins::cuda
