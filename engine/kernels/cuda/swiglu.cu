#include "engine/kernels/cuda/swiglu.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 128;

template <bool kBackward>
__global__ void __launch_bounds__(kThreads) SwiGluKernel(SwiGluArgs args) {
  AwaitInputs();
  const int column = (blockIdx.y * kThreads + threadIdx.x) * Eight::kSize;
  if (column >= args.width) return;
  Bf16* const gate_at = args.gate_up + static_cast<int64_t>(blockIdx.x) * 2 * args.width + column;
  Bf16* const out_at = args.out + static_cast<int64_t>(blockIdx.x) * args.width + column;

  const Eight gate = Load(gate_at);
  const Eight up = Load(gate_at + args.width);
  if constexpr (kBackward) {
    const GatedGradient d = GatedBackward(gate, up, Load(out_at));
    Store(out_at, d.out);
    Store(gate_at, d.gate);
    Store(gate_at + args.width, d.up);
  } else {
    Store(out_at, Gated(gate, up));
  }
}

dim3 Grid(const SwiGluArgs& args) { return dim3(args.rows, Blocks(args.width, kThreads * Eight::kSize)); }

}  // namespace

void SwiGlu(const SwiGluArgs& args, cudaStream_t stream) {
  Launch(SwiGluKernel<false>, args, Grid(args), kThreads, stream);
}

void SwiGluBackward(const SwiGluArgs& args, cudaStream_t stream) {
  Launch(SwiGluKernel<true>, args, Grid(args), kThreads, stream);
}

}  // namespace reins::cuda
