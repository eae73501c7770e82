#include "engine/kernels/hopper/forest.cuh"

namespace reins::cuda {
namespace {

struct Args : ForestAttentionArgs {
  CUtensorMap qkv_map;
};

template <int kDim>
using Shared = QueryPass<kDim, Tile<kForestItemRows, kDim>, 2>;

// The running softmax of a thread's two rows.
struct Softmax {
  // Turns scores into weights, and sets the factor by which those of earlier steps shrink.
  __device__ void Weigh(Fragment<kForestKeyStep>& scores, float scale) {
    float new_peak[2] = {peak[0], peak[1]};
    REINS_EACH_OF(scores, i) new_peak[scores.Half(i)] = max(new_peak[scores.Half(i)], scores[i]);
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      new_peak[half] = LaneReduce(new_peak[half], Max{}, 4);
      shrink[half] = Exp2((peak[half] - new_peak[half]) * scale);
      peak[half] = new_peak[half];
      sum[half] *= shrink[half];
    }
    REINS_EACH_OF(scores, i) {
      scores[i] = Exp2(fmaf(scores[i], scale, -peak[scores.Half(i)] * scale));
      sum[scores.Half(i)] += scores[i];
    }
  }

  float peak[2] = {ExpSum::kFloor, ExpSum::kFloor};
  float sum[2] = {};  // This lane's columns only.
  float shrink[2];
};

template <int kDim>
__device__ void Attend(const Args& args, Shared<kDim>& shared, int first_row) {
  const float scale = ScoreScale<kDim>();
  uint32_t n = 0;
  ForEachTask(args.query_items, args.query_item_count, args.heads, [&](const ForestItem& item, int head, int round) {
    const Walk<kForestKeyStep> walk(item);
    const ThreadRows rows(item, first_row);
    const RowSpan seen[2] = {rows.Seen(0, args.segments), rows.Seen(1, args.segments)};
    const auto& queries = shared.held.AwaitFull(round);
    Softmax softmax;
    Fragment<kForestKeyStep> scores;
    Rounded<kForestKeyStep> weights;
    Fragment<kDim> out{};

    StartProduct(scores, queries, first_row, shared.keys.AwaitFull(n));
    AwaitBatches<0>(scores);
    shared.keys.Release(n);
    walk.Mask(0, seen, scores);
    softmax.Weigh(scores, scale);
    weights.Set(scores);
    // The tensor cores apply one step's weights while the next step's are computed.
    for (int step = 1; step < walk.steps; ++step, ++n) {
      StartProduct(scores, queries, first_row, shared.keys.AwaitFull(n + 1));
      StartSum(out, weights, shared.values.AwaitFull(n));
      AwaitBatches<1>(scores);
      shared.keys.Release(n + 1);
      walk.Mask(step, seen, scores);
      softmax.Weigh(scores, scale);
      AwaitBatches<0>(out);
      shared.values.Release(n);
      REINS_EACH_OF(out, i) out[i] *= softmax.shrink[out.Half(i)];
      weights.Set(scores);
    }
    shared.held.Release(round);
    StartSum(out, weights, shared.values.AwaitFull(n));
    AwaitBatches<0>(out);
    shared.values.Release(n++);

#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const float sum = LaneReduce(softmax.sum[half], Sum{}, 4);
      rows.Store(half, out, __fdividef(1, sum), args.out, args.heads, head);
      if (rows.Exists(half) && out.FirstColumn() == 0) {
        args.lse[head * args.rows + rows[half]] = softmax.peak[half] * scale + __log2f(sum);
      }
    }
  });
}

template <int kDim>
__global__ void __launch_bounds__(kSplitRolesThreads, 1) ForestKernel(const __grid_constant__ Args args) {
  auto& shared = SharedAs<Shared<kDim>>();
  shared.Init();
  SplitRoles(
      [&] {
        shared.Load(args, args.qkv_map, [&](auto& queries, int row, int column, Barrier& full) {
          queries.template Load<kBoxRows>(args.qkv_map, row, column, full);
        });
      },
      [&](int warpgroup) { Attend<kDim>(args, shared, warpgroup * kWarpgroupRows); });
}

template <int kDim>
void LaunchFor(const Args& args, cudaStream_t stream) {
  Launch(ForestKernel<kDim>, args, args.blocks, kSplitRolesThreads, stream, sizeof(Shared<kDim>));
}

}  // namespace

void AttendOverForest(const ForestAttentionArgs& args, cudaStream_t stream) {
  (args.head_dim == 64 ? LaunchFor<64> : LaunchFor<128>)({args, QkvMap(args)}, stream);
}

}  // namespace reins::cuda
