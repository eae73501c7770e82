#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 256;

__global__ void __launch_bounds__(kThreads) JoinAttentionKernel(JoinAttentionArgs args) {
  AwaitInputs();
  const int64_t at = ThreadInGrid() * Eight::kSize;
  const auto vector = static_cast<uint32_t>(at / args.head_dim);
  const int row = vector / args.heads;
  const int head = vector % args.heads;
  if (row >= args.rows) return;

  Eight out = Load(args.own + at);
  if (row >= args.first_branch_row) {
    const Eight trunk =
        Load(args.trunk + at - static_cast<int64_t>(args.first_branch_row) * args.heads * args.head_dim);
    const float own_lse = args.own_lse[head * args.rows + row];
    const float trunk_lse = args.trunk_lse[head * (args.rows - args.first_branch_row) + row - args.first_branch_row];
    float lse = own_lse;
    if (!isinf(trunk_lse)) {
      lse = max(own_lse, trunk_lse) + log1pf(__expf(-fabsf(own_lse - trunk_lse)));
      const float own_share = __expf(own_lse - lse);
      const float trunk_share = __expf(trunk_lse - lse);
      REINS_EACH(i) out[i] = out[i] * own_share + trunk[i] * trunk_share;
    }
    if (at % args.head_dim == 0) args.joint_lse[head * args.rows + row] = lse;
  } else if (at % args.head_dim == 0) {
    args.joint_lse[head * args.rows + row] = args.own_lse[head * args.rows + row];
  }
  Store(args.out + at, out);
}

}  // namespace

void JoinAttention(const JoinAttentionArgs& args, cudaStream_t stream) {
  const int64_t elements = static_cast<int64_t>(args.rows) * args.heads * args.head_dim;
  Launch(JoinAttentionKernel, args, Blocks(elements, kThreads * Eight::kSize), kThreads, stream);
}

}  // namespace reins::cuda
