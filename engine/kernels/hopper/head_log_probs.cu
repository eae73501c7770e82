// Log-probs straight from the head's product. Each tile of logits leaves only its peak and its sum of exponentials, and
// for a backward pass the exponentials themselves, in the place where the logits' gradient will be. All are in base 2.

#include "engine/kernels/hopper/wide_product.cuh"

namespace reins::cuda {
namespace {

constexpr int kThreads = 256;
static_assert(kHeadTile == wide::kTileColumns);

struct HeadPass : HeadLogProbArgs {
  using Weights = wide::OutputsByInputs;
  static constexpr int kOutputs = wide::kTileColumns;

  __device__ void LoadWeights(const CUtensorMap& map, int output, int input, Weights& tile, Barrier& full) const {
    tile.Load(map, output, input, full);
  }

  __device__ void Finish(const wide::Corner& corner, wide::Sums& sums) const {
    const float scale = inverse_temperature * kLog2E;
    const int origin = corner.output + wide::Slab::FirstColumn();
    int target_offsets[wide::kSlabs][2];
#pragma unroll
    for (int i = 0; i < 2 * wide::kSlabs; ++i) {
      target_offsets[i / 2][i % 2] = corner.Row(i / 2, i % 2) < rows ? targets[corner.Row(i / 2, i % 2)] - origin : -1;
    }
#pragma unroll
    for (int slab = 0; slab < wide::kSlabs; ++slab) {
      wide::Slab& x = sums[slab];
      if (corner.output + kOutputs > outputs) {
        REINS_EACH_OF(x, i) x[i] = origin + x.Offset(i) < outputs ? x[i] : -INFINITY;
      }
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const int64_t row = corner.Row(slab, half);
        if (const int offset = target_offsets[slab][half]; offset >= 0 && offset < kOutputs && offset % 8 < 2) {
          float target = 0;
          REINS_EACH_OF(x, i) target = x.Half(i) == half && x.Offset(i) == offset ? x[i] : target;
          log_probs[row] = target * scale;
        }
        float peak = -INFINITY;
        REINS_EACH_OF(x, i) if (x.Half(i) == half) peak = max(peak, x[i]);
        peak = LaneReduce(peak, Max{}, 4) * scale;
        float sum = 0;
        REINS_EACH_OF(x, i) if (x.Half(i) == half) sum += x[i] = Exp2(__fmul_rn(x[i], scale) - peak);
        sum = LaneReduce(sum, Sum{}, 4);
        if (row < rows && x.FirstColumn() == 0) TileAt(corner.output / kOutputs, row) = {peak, sum};
        if (d_logits == nullptr) continue;
#pragma unroll
        for (int run = 0; run < kOutputs / kRunColumns; ++run) {
          const uint4 values = x.Gather(half, run);
          const int column = corner.output + GatheredColumn(run);
          if (row < rows && column < outputs) StoreOnce(d_logits + row * outputs + column, values);
        }
      }
    }
  }

  // A peak, and a sum.
  __device__ float2& TileAt(int64_t tile, int64_t row) const {
    return reinterpret_cast<float2*>(tiles)[tile * rows + row];
  }
};

// A block adds up the tiles of kRowsOfBlock rows, and turns the targets' logits into log-probs.
constexpr int kRowsOfBlock = 8;

__global__ void __launch_bounds__(kThreads) SumTilesKernel(HeadPass pass) {
  constexpr int kShares = kThreads / kRowsOfBlock;
  __shared__ float2 shares[kShares][kRowsOfBlock];
  AwaitInputs();
  const int row = blockIdx.x * kRowsOfBlock + threadIdx.x % kRowsOfBlock;
  float2 total{ExpSum::kFloor, 0};
  const auto add = [&](float2 part) {
    const float peak = max(total.x, part.x);
    total = {peak, total.y * Exp2(total.x - peak) + part.y * Exp2(part.x - peak)};
  };
#pragma unroll 8
  for (int tile = threadIdx.x / kRowsOfBlock; tile * kHeadTile < pass.outputs; tile += kShares) {
    add(pass.TileAt(tile, min(row, pass.rows - 1)));
  }
  shares[threadIdx.x / kRowsOfBlock][threadIdx.x % kRowsOfBlock] = total;
  __syncthreads();
  if (threadIdx.x >= kRowsOfBlock || row >= pass.rows) return;
  for (int share = 1; share < kShares; ++share) add(shares[share][threadIdx.x]);
  pass.log_sums[row] = total.x + log2f(total.y);
  pass.log_probs[row] = (pass.log_probs[row] - total.x) / kLog2E - logf(total.y);
}

// The grid is the rows, by the pieces of a row. Neighbouring rows' tiles are together in memory.
constexpr int kPiecesOfThread = 4;

__global__ void __launch_bounds__(kThreads) LogitGradientKernel(HeadPass pass) {
  AwaitInputs();
  const int64_t row = blockIdx.x;
  Bf16* const values = pass.d_logits + row * pass.outputs;
  const auto column_of = [&](int piece) -> int {
    return ((blockIdx.y * kPiecesOfThread + piece) * kThreads + threadIdx.x) * Eight::kSize;
  };
  Eight x[kPiecesOfThread];
  float peaks[kPiecesOfThread];
#pragma unroll
  for (int piece = 0; piece < kPiecesOfThread; ++piece) {
    const int column = min(column_of(piece), pass.outputs - Eight::kSize);
    x[piece] = Load(values + column);
    peaks[piece] = pass.TileAt(column / kHeadTile, row).x;
  }
  const float d = pass.d_log_probs[row] * pass.inverse_temperature;
  const float at_target = -d * expm1f(pass.log_probs[row]);
  const float log_sum = pass.log_sums[row];
  const int target = pass.targets[row];
#pragma unroll
  for (int piece = 0; piece < kPiecesOfThread; ++piece) {
    const float factor = -d * Exp2(peaks[piece] - log_sum);
    REINS_EACH(i) x[piece][i] = column_of(piece) + i == target ? at_target : x[piece][i] * factor;
    if (column_of(piece) < pass.outputs) Store(values + column_of(piece), x[piece]);
  }
}

}  // namespace

void HeadLogProbs(const HeadLogProbArgs& args, cudaStream_t stream) {
  const HeadPass pass{args};
  wide::Run(pass, MapOf(args.weight, args.outputs, args.inputs, kHeadTile), stream);
  Launch(SumTilesKernel, pass, Blocks(args.rows, kRowsOfBlock), kThreads, stream);
}

void HeadLogProbsBackward(const HeadLogProbArgs& args, cudaStream_t stream) {
  const dim3 grid(args.rows, Blocks(args.outputs, kPiecesOfThread * kThreads * Eight::kSize));
  Launch(LogitGradientKernel, HeadPass{args}, grid, kThreads, stream);
}

}  // namespace reins::cuda
