#include "engine/kernels/cuda/common.cuh"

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
  const Eight d_out = kBackward ? Load(out_at) : Eight{};
  Eight out, d_gate, d_up;
  REINS_EACH(i) {
    const float sigmoid = __fdividef(1, 1 + __expf(-gate[i]));
    const float silu = gate[i] * sigmoid;
    out[i] = silu * up[i];
    d_up[i] = d_out[i] * silu;
    d_gate[i] = d_out[i] * up[i] * (sigmoid + silu * (1 - sigmoid));
  }
  Store(out_at, out);
  if (kBackward) {
    Store(gate_at, d_gate);
    Store(gate_at + args.width, d_up);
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
