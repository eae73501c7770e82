#pragma once

// A product of many rows and a weight, whose result is used while it is in registers. Two warpgroups take turns at the
// tensor cores, so one's work on its result hides behind the other's product. The two blocks of a cluster have the same
// rows, and each loads half of them for both.
//
// A Pass has:
//   rows, inputs, outputs   The sizes.
//   Weights, kOutputs       A step's tile of the weight, and how many outputs a tile gives.
//   LoadWeights, Finish     What fills that tile, and what is done with the sums.

#include <type_traits>

#include "engine/kernels/hopper/warpgroup.cuh"

namespace reins::cuda::wide {

inline constexpr int kClusterBlocks = 2;
inline constexpr int kSlabs = 3;
inline constexpr int kTileRows = kSlabs * kWarpgroupRows;
inline constexpr int kTileColumns = 2 * kPanel;
inline constexpr int kLoadedRows = kTileRows / kClusterBlocks;
inline constexpr int kStages = 5;
// Tiles go down a band of rows, which stays in the L2 cache, before they move along the weight.
inline constexpr int kBandTiles = 16;

using Slab = Fragment<kTileColumns>;
using Sums = Slab[kSlabs];
using OutputsByInputs = Tile<kTileColumns, kPanel>;
using InputsByOutputs = Tile<kPanel, kTileColumns>;

// The first row and output of a tile.
struct Corner {
  // This thread's.
  __device__ int64_t Row(int slab, int half) const { return row + slab * kWarpgroupRows + Slab::Row(half); }

  int row, output;
};

template <typename Pass>
struct Args {
  Pass pass;
  CUtensorMap x_map, weight_map;
};

template <typename Pass>
struct Shared {
  struct Stage {
    Tile<kTileRows, kPanel> x;
    typename Pass::Weights weights;
  };

  Queue<Stage, kStages> stages;
  Slot turn;  // Full when the second warpgroup may multiply, and empty when the first may.
};

// The block's tiles, numbered from 0. The second of a cluster's may lie past the last output.
template <typename Pass>
struct Schedule {
  __device__ explicit Schedule(const Pass& pass)
      : down((pass.rows + kTileRows - 1) / kTileRows),
        along((pass.outputs + kClusterBlocks * Pass::kOutputs - 1) / (kClusterBlocks * Pass::kOutputs)),
        steps((pass.inputs + kPanel - 1) / kPanel) {}

  __device__ int Index(int tile) const { return (tile * gridDim.x + blockIdx.x) / kClusterBlocks; }
  __device__ bool Has(int tile) const { return Index(tile) < down * along; }
  __device__ Corner At(int tile) const {
    const int first = Index(tile) / (kBandTiles * along) * kBandTiles;
    const int height = min(kBandTiles, down - first);
    const int within = Index(tile) - first * along;
    const int column = within / height * kClusterBlocks + blockIdx.x % kClusterBlocks;
    return {(first + within % height) * kTileRows, column * Pass::kOutputs};
  }

  int down, along, steps;
};

template <typename Pass>
__device__ void LoadTiles(const Args<Pass>& args, Shared<Pass>& shared) {
  if (threadIdx.x != 0) return;
  const Schedule<Pass> schedule(args.pass);
  const int own_rows = blockIdx.x % kClusterBlocks * kLoadedRows;
  uint32_t n = 0;
  for (int tile = 0; schedule.Has(tile); ++tile) {
    const Corner corner = schedule.At(tile);
    for (int step = 0; step < schedule.steps; ++step, ++n) {
      auto& stage = shared.stages.AwaitEmpty(n);
      Barrier& full = shared.stages.Full(n);
      full.ArriveExpecting(sizeof(stage));
      CopyBoxToCluster<kClusterBlocks>(stage.x.panels[0][own_rows], args.x_map, corner.row + own_rows, step * kPanel,
                                       full);
      args.pass.LoadWeights(args.weight_map, corner.output, step * kPanel, stage.weights, full);
    }
  }
  // This block must outlast the other's releases.
  for (int stage = 0; stage < kStages; ++stage) shared.stages.AwaitEmpty(n + stage);
}

template <typename Pass>
__device__ void Compute(const Pass& pass, Shared<Pass>& shared, int warpgroup) {
  constexpr bool kInputsAreRows = std::is_same_v<typename Pass::Weights, InputsByOutputs>;
  const Schedule<Pass> schedule(pass);
  for (int tile = warpgroup; schedule.Has(tile); tile += 2) {
    Sums sums = {};
    for (Slab& slab : sums) slab.Pin();
    uint32_t n = tile * schedule.steps;
    warpgroup == 0 ? shared.turn.AwaitEmpty(tile / 2) : shared.turn.AwaitFull(tile / 2);
    for (int step = 0; step < schedule.steps; ++step, ++n) {
      const auto& stage = shared.stages.AwaitFull(n);
      BeginBatch();
#pragma unroll
      for (int k = 0; k < kPanel / 16; ++k) {
        const uint64_t weights = kInputsAreRows ? stage.weights.Rows(k) : stage.weights.Columns(k);
#pragma unroll
        for (int slab = 0; slab < kSlabs; ++slab) {
          MultiplyStep<kInputsAreRows>(sums[slab], stage.x.Columns(k, slab * kWarpgroupRows), weights, /*add=*/true);
        }
      }
      CommitBatch();
      AwaitBatches<1>();
      if (step > 0) shared.stages.template ReleaseInCluster<kClusterBlocks>(n - 1);
    }
    if (threadIdx.x % kWarp == 0) (warpgroup == 0 ? shared.turn.full : shared.turn.empty).Arrive();
    AwaitBatches<0>(sums[0], sums[1], sums[2]);
    shared.stages.template ReleaseInCluster<kClusterBlocks>(n - 1);
    if (const Corner corner = schedule.At(tile); corner.output < pass.outputs) pass.Finish(corner, sums);
  }
}

template <typename Pass>
__global__ void __launch_bounds__(kSplitRolesThreads, 1) ProductKernel(const __grid_constant__ Args<Pass> args) {
  constexpr int kWarps = kWarpgroup / kWarp;
  auto& shared = SharedAs<Shared<Pass>>();
  if (threadIdx.x == 0) {
    shared.stages.Init(kClusterBlocks * kWarps);
    shared.turn.Init(kWarps, kWarps);
  }
  SyncCluster();
  SplitRoles([&] { LoadTiles(args, shared); }, [&](int warpgroup) { Compute(args.pass, shared, warpgroup); });
}

template <typename Pass>
void Run(const Pass& pass, const CUtensorMap& weight_map, cudaStream_t stream) {
  Launch(ProductKernel<Pass>, Args<Pass>{pass, MapOf(pass.x, pass.rows, pass.inputs, kLoadedRows), weight_map},
         pass.multiprocessors / kClusterBlocks * kClusterBlocks, kSplitRolesThreads, stream, sizeof(Shared<Pass>),
         kClusterBlocks);
}

}  // namespace reins::cuda::wide
