// The queries' gradients and the keys' are separate kernels. Each finds the weights again, but neither adds to another
// block's result, so there are no atomics and a run repeats bit for bit.

#include "engine/kernels/hopper/forest.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 256;

struct Args : ForestAttentionBackwardArgs {
  CUtensorMap qkv_map, d_out_map;
};

// The mean gradient of a query's weights, under those weights, is its output's product with that output's gradient.
template <int kDim>
__device__ float MeanWeightGradient(const Args& args, int64_t row, int head) {
  float sum = 0;
#pragma unroll
  for (int run = 0; run < kDim / kRunColumns; ++run) {
    const int64_t at = (row * args.forward.heads + head) * kDim + GatheredColumn(run);
    const Eight out = Load(args.forward.out + at);
    const Eight d_out = Load(args.d_out + at);
    REINS_EACH(i) sum += out[i] * d_out[i];
  }
  return LaneReduce(sum, Sum{}, 4);
}

template <int kRows, int kDim>
struct QueryTiles {
  __device__ void Load(const Args& args, int row, int column, Barrier& full) {
    queries.template Load<kBoxRows>(args.qkv_map, row, column, full);
    d_out.template Load<kBoxRows>(args.d_out_map, row, column, full);
  }

  Tile<kRows, kDim> queries, d_out;
};

template <int kDim>
using QueryShared = QueryPass<kDim, QueryTiles<kForestItemRows, kDim>, kDim == 64 ? 2 : 1>;

template <int kDim>
__device__ void FindQueryGradients(const Args& args, QueryShared<kDim>& shared, int first_row) {
  const ForestAttentionArgs& forward = args.forward;
  const float scale = ScoreScale<kDim>();
  uint32_t n = 0;
  const auto run = [&](const ForestItem& item, int head, int round) {
    const Walk<kForestKeyStep> walk(item);
    const ThreadRows rows(item, first_row);
    const RowSpan seen[2] = {rows.Seen(0, forward.segments), rows.Seen(1, forward.segments)};
    const int at[2] = {head * forward.rows + rows[0], head * forward.rows + rows[1]};
    const float lse[2] = {forward.lse[at[0]], forward.lse[at[1]]};
    const float mean[2] = {MeanWeightGradient<kDim>(args, rows[0], head),
                           MeanWeightGradient<kDim>(args, rows[1], head)};
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      if (rows.Exists(half)) args.mean_d_weight[at[half]] = mean[half];
    }
    const auto& held = shared.held.AwaitFull(round);
    Fragment<kDim> d_queries{};
    for (int step = 0; step < walk.steps; ++step, ++n) {
      Fragment<kForestKeyStep> weights, d_weights;
      const auto& keys = shared.keys.AwaitFull(n);
      StartProduct(weights, held.queries, first_row, keys);
      StartProduct(d_weights, held.d_out, first_row, shared.values.AwaitFull(n));
      AwaitBatches<1>(weights);
      walk.Mask(step, seen, weights);
      REINS_EACH_OF(weights, i) weights[i] = Exp2(fmaf(weights[i], scale, -lse[weights.Half(i)]));
      AwaitBatches<0>(d_weights);
      shared.values.Release(n);
      if (step == walk.steps - 1) shared.held.Release(round);
      REINS_EACH_OF(weights, i) weights[i] *= d_weights[i] - mean[weights.Half(i)];
      Rounded<kForestKeyStep> d_scores;
      d_scores.Set(weights);
      StartSum(d_queries, d_scores, keys);
      AwaitBatches<0>(d_queries);
      shared.keys.Release(n);
    }
#pragma unroll
    for (int half = 0; half < 2; ++half) rows.Store(half, d_queries, scale / kLog2E, args.d_q, forward.heads, head);
  };
  ForEachTask(forward.query_items, forward.query_item_count, forward.heads, run);
}

template <int kDim>
__global__ void __launch_bounds__(kSplitRolesThreads, 1) QueryGradientKernel(const __grid_constant__ Args args) {
  auto& shared = SharedAs<QueryShared<kDim>>();
  shared.Init();
  SplitRoles(
      [&] {
        shared.Load(args.forward, args.qkv_map,
                    [&](auto& held, int row, int column, Barrier& full) { held.Load(args, row, column, full); });
      },
      [&](int warpgroup) { FindQueryGradients<kDim>(args, shared, warpgroup * kWarpgroupRows); });
}

template <int kDim>
struct KeyShared {
  struct Held {
    Tile<kForestItemRows, kDim> keys, values;
  };
  struct Step {
    QueryTiles<kForestQueryStep, kDim> tiles;
    float lse[kForestQueryStep], mean[kForestQueryStep];
  };

  Queue<Held, kDim == 64 ? 2 : 1> held;
  Queue<Step, 4> steps;
};

// In the background. The copy engine would need rows that start at a multiple of 4.
__device__ void CopyFloat(float* to, const float* from) {
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(SharedAddress(to)), "l"(from) : "memory");
}

template <int kDim>
__device__ void LoadForKeys(const Args& args, KeyShared<kDim>& shared) {
  const ForestAttentionArgs& forward = args.forward;
  const int sharing = forward.heads / forward.kv_heads;
  uint32_t n = 0;
  const auto load_step = [&](int first, int head) {
    auto& step = shared.steps.AwaitEmpty(n);
    Barrier& full = shared.steps.Full(n++);
    if (threadIdx.x == 0) {
      full.ArriveExpecting(sizeof(step.tiles));
      step.tiles.Load(args, first, head * kDim, full);
    }
    for (int i = threadIdx.x; i < kForestQueryStep; i += kWarp) {
      const int at = head * forward.rows + min(first + i, forward.rows - 1);
      CopyFloat(&step.lse[i], forward.lse + at);
      CopyFloat(&step.mean[i], args.mean_d_weight + at);
    }
    asm volatile("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [%0];" ::"r"(SharedAddress(&full)) : "memory");
  };
  ForEachTask(
      args.key_items, args.key_item_count, forward.kv_heads, [&](const ForestItem& item, int kv_head, int round) {
        const Walk<kForestQueryStep> walk(item);
        for (int turn = 0; turn < walk.steps * sharing; ++turn) {
          load_step(walk.First(turn / sharing), kv_head * sharing + turn % sharing);
          if (turn == 0 && threadIdx.x == 0) {
            auto& held = shared.held.AwaitEmpty(round);
            Barrier& full = shared.held.Full(round);
            full.ArriveExpecting(sizeof(held));
            const int column = (forward.heads + kv_head) * kDim;
            held.keys.template Load<kBoxRows>(args.qkv_map, item.rows.begin, column, full);
            held.values.template Load<kBoxRows>(args.qkv_map, item.rows.begin, column + forward.kv_heads * kDim, full);
          }
          __syncwarp();
        }
      });
  asm volatile("cp.async.wait_all;" ::: "memory");
}

// [kForestItemRows, head_dim].
__device__ float* PartOf(const ForestAttentionBackwardArgs& args, int part, int kv_head, bool values) {
  const int64_t plane = (static_cast<int64_t>(part) * args.forward.kv_heads + kv_head) * 2 + (values ? 1 : 0);
  return args.parts + plane * kForestItemRows * args.forward.head_dim;
}

template <int kDim>
__device__ void StorePart(const Fragment<kDim>& x, float scale, float* to) {
#pragma unroll
  for (int i = 0; i < x.kSize; i += 2) {
    *reinterpret_cast<float2*>(to + x.Row(x.Half(i)) * kDim + x.FirstColumn() + x.Offset(i)) = {x[i] * scale,
                                                                                                x[i + 1] * scale};
  }
}

// Here a fragment's rows are keys, and its columns are queries.
template <int kDim>
__device__ void FindKeyGradients(const Args& args, KeyShared<kDim>& shared, int first_row) {
  const ForestAttentionArgs& forward = args.forward;
  const int sharing = forward.heads / forward.kv_heads;
  const float scale = ScoreScale<kDim>();
  uint32_t n = 0;
  ForEachTask(args.key_items, args.key_item_count, forward.kv_heads,
              [&](const ForestItem& item, int kv_head, int round) {
                const Walk<kForestQueryStep> walk(item);
                const ThreadRows rows(item, first_row);
                const RowSpan seen_by[2] = {{rows[0], min(forward.segments[rows[0]].end, item.own.end)},
                                            {rows[1], min(forward.segments[rows[1]].end, item.own.end)}};
                const auto& held = shared.held.AwaitFull(round);
                Fragment<kDim> d_keys{}, d_values{};
                for (int step = 0; step < walk.steps; ++step) {
                  for (int head = 0; head < sharing; ++head, ++n) {
                    Fragment<kForestQueryStep> weights, d_weights;
                    const auto& met = shared.steps.AwaitFull(n);
                    StartProduct(weights, held.keys, first_row, met.tiles.queries);
                    StartProduct(d_weights, held.values, first_row, met.tiles.d_out);
                    const auto of_query = [&](const float* values, int i) {
                      const float2 pair =
                          *reinterpret_cast<const float2*>(values + weights.FirstColumn() + weights.Offset(i & ~1));
                      return i % 2 == 0 ? pair.x : pair.y;
                    };
                    AwaitBatches<1>(weights);
                    walk.Mask(step, seen_by, weights);
                    REINS_EACH_OF(weights, i) weights[i] = Exp2(fmaf(weights[i], scale, -of_query(met.lse, i)));
                    AwaitBatches<0>(d_weights);
                    REINS_EACH_OF(weights, i) d_weights[i] = weights[i] * (d_weights[i] - of_query(met.mean, i));
                    Rounded<kForestQueryStep> rounded_weights, d_scores;
                    rounded_weights.Set(weights);
                    d_scores.Set(d_weights);
                    StartSum(d_values, rounded_weights, met.tiles.d_out);
                    StartSum(d_keys, d_scores, met.tiles.queries);
                    AwaitBatches<0>(d_keys, d_values);
                    shared.steps.Release(n);
                  }
                }
                shared.held.Release(round);
                if (item.part != ForestItem::kWhole) {
                  StorePart(d_keys, scale / kLog2E, PartOf(args, item.part, kv_head, false) + first_row * kDim);
                  StorePart(d_values, 1, PartOf(args, item.part, kv_head, true) + first_row * kDim);
                  return;
                }
#pragma unroll
                for (int half = 0; half < 2; ++half) {
                  rows.Store(half, d_keys, scale / kLog2E, args.d_k, forward.kv_heads, kv_head);
                  rows.Store(half, d_values, 1, args.d_v, forward.kv_heads, kv_head);
                }
              });
}

template <int kDim>
__global__ void __launch_bounds__(kSplitRolesThreads, 1) KeyGradientKernel(const __grid_constant__ Args args) {
  auto& shared = SharedAs<KeyShared<kDim>>();
  if (threadIdx.x == 0) {
    shared.held.Init(kComputingWarps);
    shared.steps.Init(kComputingWarps, /*loading_threads=*/1 + kWarp);
  }
  SplitRoles([&] { LoadForKeys<kDim>(args, shared); },
             [&](int warpgroup) { FindKeyGradients<kDim>(args, shared, warpgroup * kWarpgroupRows); });
}

// The grid is the sums, by the keys and values of each KV head, by the pieces of an item.
__global__ void __launch_bounds__(kThreads) SumPartsKernel(ForestAttentionBackwardArgs args) {
  AwaitInputs();
  const ForestAttentionArgs& forward = args.forward;
  const ForestSum sum = args.sums[blockIdx.x];
  const int kv_head = blockIdx.y / 2;
  const bool values = blockIdx.y % 2 == 1;
  const int at = (blockIdx.z * kThreads + threadIdx.x) * Eight::kSize;
  const int64_t row = sum.rows.begin + at / forward.head_dim;
  if (row >= sum.rows.end) return;
  Eight total{};
#pragma unroll 4
  for (int part = sum.parts.begin; part < sum.parts.end; ++part) {
    const Eight x = Load(PartOf(args, part, kv_head, values) + at);
    REINS_EACH(i) total[i] += x[i];
  }
  Store((values ? args.d_v : args.d_k) + (row * forward.kv_heads + kv_head) * forward.head_dim + at % forward.head_dim,
        total);
}

template <int kDim>
void LaunchFor(const ForestAttentionBackwardArgs& args, cudaStream_t stream) {
  constexpr int kPerBlock = kThreads * Eight::kSize;
  const ForestAttentionArgs& forward = args.forward;
  const Args mapped{args, QkvMap(forward), MapOf(args.d_out, forward.rows, forward.heads * kDim, kBoxRows)};
  Launch(QueryGradientKernel<kDim>, mapped, forward.blocks, kSplitRolesThreads, stream, sizeof(QueryShared<kDim>));
  Launch(KeyGradientKernel<kDim>, mapped, forward.blocks, kSplitRolesThreads, stream, sizeof(KeyShared<kDim>));
  Launch(SumPartsKernel, args, dim3(args.sum_count, 2 * forward.kv_heads, kForestItemRows * kDim / kPerBlock), kThreads,
         stream);
}

}  // namespace

void AttendOverForestBackward(const ForestAttentionBackwardArgs& args, cudaStream_t stream) {
  (args.forward.head_dim == 64 ? LaunchFor<64> : LaunchFor<128>)(args, stream);
}

}  // namespace reins::cuda
