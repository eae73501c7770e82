// The products of a decode step with few rows, which are bound by reading the weights. The weights are the tensor
// cores' left operand, so that eight rows fill the right one. A block takes under half a multiprocessor, so it starts
// beside the kernels before it, and loads weights while memory would otherwise be idle. Where there are too few outputs
// for all multiprocessors, the blocks of a cluster split the inputs, and add up in a fixed order.

#include <algorithm>

#include "engine/kernels/cuda/swiglu.cuh"
#include "engine/kernels/hopper/warpgroup.cuh"

namespace reins::cuda {
namespace {

constexpr int kWarps = kWarpgroup / kWarp;
constexpr int kThreads = kWarpgroup + kWarp;
constexpr int kMaxSplits = 8;
constexpr int kSpareBlocks = 16;  // A few multiprocessors with two blocks cost less than many with none.
constexpr int kMaxStages = 16;
constexpr int kSharedBytesOfMultiprocessor = 228 << 10;
constexpr int kSharedBytesReservedByBlock = 1 << 10;
static_assert(kNarrowOutputMultiple == kWarpgroupRows);

struct Args : NarrowProductArgs {
  int stages;
  CUtensorMap x_map, weight_map;
};

// A warp's share of eight rows of the result is a unit. Of each tile, a lane has two outputs in two rows.
template <int kTiles>
struct Unit {
  float4 tiles[kTiles][kWarp];
};

template <int kRows, int kTiles>
struct Shared {
  struct Stage {
    Tile<kWarpgroupRows, kPanel> weights[kTiles];
    Tile<kRows, kPanel> x;
  };
  static constexpr int kUnits = kRows / 8 * kWarps;

  // The blocks of a cluster take turns to add up a unit, and get all their parts of it after the last stage.
  static int ReceivedBytes(int splits) { return splits == 1 ? 0 : RoundUp(kUnits, splits) * sizeof(Unit<kTiles>); }
  __device__ Unit<kTiles>* Received(const Args& args) { return reinterpret_cast<Unit<kTiles>*>(&stages[args.stages]); }

  Barrier received;
  Slot slots[kMaxStages];
  Stage stages[kMaxStages];  // The launch makes room for Args::stages.
};

// A block's steps, each one panel of the inputs.
struct Steps {
  __device__ explicit Steps(int inputs) {
    const int all = (inputs + kPanel - 1) / kPanel;
    first = all * blockIdx.x / gridDim.x;
    count = all * (blockIdx.x + 1) / gridDim.x - first;
  }
  __device__ int Column(int step) const { return (first + step) * kPanel; }

  int first, count;
};

struct Cursor {
  __device__ void Advance(int stages) {
    if (++stage == stages) stage = 0, ++use;
  }

  int stage = 0;
  uint32_t use = 0;
};

template <int kRows, int kTiles>
__device__ void LoadTiles(const Args& args, Shared<kRows, kTiles>& shared) {
  const Steps steps(args.inputs);
  const auto weight_row = [&](int tile) { return blockIdx.y * kWarpgroupRows + tile * args.outputs; };
  const auto load_weights = [&](int step, int stage) {
    Barrier& full = shared.slots[stage].full;
    full.ArriveExpecting(sizeof(shared.stages[0]));
    for (int tile = 0; tile < kTiles; ++tile) {
      shared.stages[stage].weights[tile].Load(args.weight_map, weight_row(tile), steps.Column(step), full,
                                              Keep::kBriefly);
    }
  };

  const int early = min(args.stages, steps.count);
  PrefetchMap(args.x_map);
  for (int step = 0; step < early; ++step) load_weights(step, step);
  AwaitEarlier();
  Cursor at;
  for (int step = 0; step < steps.count; ++step, at.Advance(args.stages)) {
    if (step >= early) {
      shared.slots[at.stage].AwaitEmpty(at.use);
      load_weights(step, at.stage);
    }
    shared.stages[at.stage].x.Load(args.x_map, 0, steps.Column(step), shared.slots[at.stage].full);
  }
}

template <int kRows, int kTiles>
__device__ void Multiply(const Args& args, Shared<kRows, kTiles>& shared, Fragment<kRows> (&sums)[kTiles]) {
  const Steps steps(args.inputs);
#pragma unroll
  for (auto& sum : sums) sum.Pin();
  Cursor at;
  __builtin_assume(steps.count > 0);
  for (int step = 0, previous = 0; step < steps.count; ++step, previous = at.stage, at.Advance(args.stages)) {
    shared.slots[at.stage].AwaitFull(at.use);
    const auto& stage = shared.stages[at.stage];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) StartProduct(sums[tile], stage.weights[tile], 0, stage.x, /*add=*/true);
    AwaitBatches<kTiles>();
    if (step > 0) shared.slots[previous].Release();
  }
  AwaitBatches<0>();
#pragma unroll
  for (auto& sum : sums) sum.Pin();
}

template <int kTiles>
__device__ void StoreUnit(const Args& args, int unit, const float4 (&sums)[kTiles]) {
  Eight x{{sums[0].x, sums[0].y, sums[0].z, sums[0].w}};
  if constexpr (kTiles == 2) {
    const Eight up{{sums[1].x, sums[1].y, sums[1].z, sums[1].w}};
    x = Gated(Unpack(Pack(x)), Unpack(Pack(up)));  // Rounded as they are in training, which keeps them.
  }
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const int row = unit / kWarps * 8 + lane % 4 * 2 + i % 2;
    const int output = blockIdx.y * kWarpgroupRows + unit % kWarps * 16 + lane / 4 + i / 2 * 8;
    if (row < args.rows) args.out[row * args.outputs + output] = __float2bfloat16_rn(x[i]);
  }
}

template <int kRows, int kTiles>
__device__ void Finish(const Args& args, Shared<kRows, kTiles>& shared, const Fragment<kRows> (&sums)[kTiles]) {
  const int splits = gridDim.x;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
#pragma unroll
  for (int eight = 0; eight < kRows / 8; ++eight) {
    const int unit = eight * kWarps + warp;
    float4 own[kTiles];
#pragma unroll
    for (int tile = 0; tile < kTiles; ++tile) {
      const float* const v = &sums[tile].v[4 * eight];
      own[tile] = {v[0], v[1], v[2], v[3]};
      if (splits == 1) continue;
      auto& to = shared.Received(args)[unit / splits * splits + blockIdx.x];
      Send(own[tile], unit % splits, &to.tiles[tile][lane], shared.received);
    }
    if (splits == 1) StoreUnit(args, unit, own);
  }
  if (splits == 1) return;

  shared.received.Await(0);
  for (int turn = warp; turn * splits + blockIdx.x < shared.kUnits; turn += kWarps) {
    float4 totals[kTiles] = {};
    for (int split = 0; split < splits; ++split) {
#pragma unroll
      for (int tile = 0; tile < kTiles; ++tile) {
        const float4 part = shared.Received(args)[turn * splits + split].tiles[tile][lane];
        totals[tile] = {totals[tile].x + part.x, totals[tile].y + part.y, totals[tile].z + part.z,
                        totals[tile].w + part.w};
      }
    }
    StoreUnit(args, turn * splits + blockIdx.x, totals);
  }
}

// The grid is the splits, which form a cluster, by the tiles of outputs. A gated block has a gate's tile and an up's.
template <int kRows, int kTiles>
__global__ void __launch_bounds__(kThreads) NarrowProductKernel(const __grid_constant__ Args args) {
  auto& shared = SharedAs<Shared<kRows, kTiles>>();
  LetNextStart();
  const int splits = gridDim.x;
  if (threadIdx.x < args.stages) shared.slots[threadIdx.x].Init(kWarps);
  if (threadIdx.x == kWarp) {
    shared.received.Init(1);
    shared.received.ArriveExpecting((shared.kUnits + splits - 1 - blockIdx.x) / splits * splits * sizeof(Unit<kTiles>));
  }
  splits > 1 ? SyncCluster() : __syncthreads();
  if (WarpgroupIndex() == 0) {
    Fragment<kRows> sums[kTiles] = {};
    Multiply(args, shared, sums);
    Finish(args, shared, sums);
  } else if (threadIdx.x == kWarpgroup) {
    LoadTiles(args, shared);
  }
}

template <int kRows, int kTiles>
void LaunchFor(const NarrowProductArgs& product, cudaStream_t stream) {
  using Layout = Shared<kRows, kTiles>;
  constexpr int kStageBytes = sizeof(typename Layout::Stage);
  const int tiles = product.outputs / kWarpgroupRows;
  const int all_steps = Blocks(product.inputs, kPanel);
  const int splits = std::clamp((product.multiprocessors + kSpareBlocks) / tiles, 1, std::min(kMaxSplits, all_steps));
  const int steps = Blocks(all_steps, splits);
  const int sharing = std::max<int>(2, Blocks(tiles * splits, product.multiprocessors));
  const int besides = kTileAlignment + Layout::ReceivedBytes(splits);
  const int room = kSharedBytesOfMultiprocessor / sharing - kSharedBytesReservedByBlock - besides;
  const int stages = std::max(2, std::min({room / kStageBytes, steps, kMaxStages}));
  const Args args{product, stages, MapOf(product.x, product.rows, product.inputs, kRows),
                  MapOf(product.weight, product.outputs * kTiles, product.inputs, kWarpgroupRows)};
  const int bytes = besides + stages * kStageBytes;
  Launch(NarrowProductKernel<kRows, kTiles>, args, dim3(splits, tiles), kThreads, stream, bytes, splits);
}

template <int kRows = 8>
void LaunchFitting(const NarrowProductArgs& args, cudaStream_t stream) {
  if constexpr (kRows < kMaxNarrowRows) {
    if (args.rows > kRows) return LaunchFitting<2 * kRows>(args, stream);
  }
  (args.gated ? LaunchFor<kRows, 2> : LaunchFor<kRows, 1>)(args, stream);
}

}  // namespace

void NarrowProduct(const NarrowProductArgs& args, cudaStream_t stream) { LaunchFitting(args, stream); }

}  // namespace reins::cuda
