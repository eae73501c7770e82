#pragma once

// What the kernels of attention over a forest share. A block stays for many tasks, each one head of one item. One of
// its warps loads tiles, running ahead into the next task, and two warpgroups take half of the item's rows each.

#include "engine/kernels/hopper/warpgroup.cuh"

namespace reins::cuda {

inline constexpr int kComputingWarps = 2 * kWarpgroup / kWarp;
inline constexpr int kBoxRows = 64;
static_assert(kForestItemRows == 2 * kWarpgroupRows);

// Turns a query's product with a key into a power of two.
template <int kDim>
__device__ float ScoreScale() {
  return kLog2E / sqrtf(kDim);
}

template <typename Run>
__device__ void ForEachTask(const ForestItem* items, int count, int heads, Run run) {
  for (int round = 0;; ++round) {
    const int task = DealtTask(round);
    if (task >= count * heads) return;
    const ForestItem item = items[task / heads];
    run(item, task % heads, round);
  }
}

// The steps through what an item meets. They go backwards, so that the items of one segment read the same tiles at the
// same time, which keeps those in the L2 cache.
template <int kStep>
struct Walk {
  __device__ explicit Walk(const ForestItem& item)
      : own(item.own), across(item.across), own_steps(Steps(own)), steps(own_steps + Steps(across)) {}

  __device__ static int Steps(RowSpan span) { return (span.end - span.begin + kStep - 1) / kStep; }
  __device__ bool IsOwn(int step) const { return steps - 1 - step < own_steps; }
  __device__ int First(int step) const {
    return (steps - 1 - step) * kStep + (IsOwn(step) ? own.begin : across.begin - own_steps * kStep);
  }

  // Hides from the thread's two rows what they do not meet: of the item's own span, all outside `met`.
  __device__ void Mask(int step, const RowSpan (&met)[2], Fragment<kStep>& scores) const {
    const int first = First(step);
    const RowSpan spans[2] = {IsOwn(step) ? met[0] : across, IsOwn(step) ? met[1] : across};
    if (max(spans[0].begin, spans[1].begin) <= first && first + kStep <= min(spans[0].end, spans[1].end)) return;
    const int origin = first + scores.FirstColumn();
    REINS_EACH_OF(scores, i) {
      const RowSpan& span = spans[scores.Half(i)];
      if (scores.Offset(i) < span.begin - origin || scores.Offset(i) >= span.end - origin) scores[i] = -INFINITY;
    }
  }

  RowSpan own, across;
  int own_steps, steps;
};

// A computing thread's two rows of an item. Those past its end repeat the last, and are not written.
struct ThreadRows {
  __device__ ThreadRows(const ForestItem& item, int first_row)
      : first(item.rows.begin + first_row + Fragment<8>::Row(0)), end(item.rows.end) {}

  __device__ bool Exists(int half) const { return first + half * 8 < end; }
  __device__ int operator[](int half) const { return min(first + half * 8, end - 1); }

  // The keys of its own segment that a query sees.
  __device__ RowSpan Seen(int half, const RowSpan* segments) const {
    return {segments[(*this)[half]].begin, (*this)[half] + 1};
  }

  // In a matrix [rows, heads, kDim].
  template <int kDim>
  __device__ void Store(int half, const Fragment<kDim>& x, float scale, Bf16* matrix, int heads, int head) const {
    Bf16* const row = matrix + (static_cast<int64_t>((*this)[half]) * heads + head) * kDim;
#pragma unroll
    for (int run = 0; run < kDim / kRunColumns; ++run) {
      const uint4 values = x.Gather(half, run, scale);
      if (Exists(half)) *reinterpret_cast<uint4*>(row + GatheredColumn(run)) = values;
    }
  }

  int first, end;
};

// The shared memory and the loader of a kernel whose items are queries. `Held` is what it keeps of them.
template <int kDim, typename Held, int kHeldDepth>
struct QueryPass {
  using Keys = Tile<kForestKeyStep, kDim>;

  __device__ void Init() {
    if (threadIdx.x != 0) return;
    held.Init(kComputingWarps);
    keys.Init(kComputingWarps);
    values.Init(kComputingWarps);
  }

  // Calls load_held(held, first row, first column, barrier).
  template <typename LoadHeld>
  __device__ void Load(const ForestAttentionArgs& args, const CUtensorMap& qkv, LoadHeld load_held) {
    if (threadIdx.x != 0) return;
    uint32_t n = 0;
    const auto load = [&](Queue<Keys, 2>& queue, int row, int head) {
      Keys& tile = queue.AwaitEmpty(n);
      queue.Full(n).ArriveExpecting(sizeof(Keys));
      tile.template Load<kBoxRows>(qkv, row, head * kDim, queue.Full(n));
    };
    ForEachTask(args.query_items, args.query_item_count, args.heads, [&](const ForestItem& item, int head, int round) {
      const int key_head = args.heads + head / (args.heads / args.kv_heads);
      const Walk<kForestKeyStep> walk(item);
      for (int step = 0; step < walk.steps; ++step, ++n) {
        load(keys, walk.First(step), key_head);
        if (step == 0) {
          Held& tiles = held.AwaitEmpty(round);
          held.Full(round).ArriveExpecting(sizeof(Held));
          load_held(tiles, item.rows.begin, head * kDim, held.Full(round));
        }
        load(values, walk.First(step), key_head + args.kv_heads);
      }
    });
  }

  Queue<Held, kHeldDepth> held;
  Queue<Keys, 2> keys, values;
};

inline CUtensorMap QkvMap(const ForestAttentionArgs& args) {
  return MapOf(args.qkv, args.rows, (args.heads + 2 * args.kv_heads) * args.head_dim, kBoxRows);
}

}  // namespace reins::cuda
