// The two large products beside the SwiGLU, with it and its gradient done on their results.

#include "engine/kernels/cuda/swiglu.cuh"
#include "engine/kernels/hopper/wide_product.cuh"

namespace reins::cuda {
namespace {

static_assert(kGatedOutputMultiple == wide::kTileColumns);

// The rest of the tile's row is brought to the L2 cache in the same access of memory.
__device__ uint4 LoadOnce(const Bf16* from) {
  uint4 x;
  asm volatile("ld.global.L1::no_allocate.L2::256B.v4.u32 {%0, %1, %2, %3}, [%4];"
               : "=r"(x.x), "=r"(x.y), "=r"(x.z), "=r"(x.w)
               : "l"(from)
               : "memory");
  return x;
}

// A tile is 64 gates, then their 64 ups.
struct GatedForwardPass : GatedProductArgs {
  using Weights = wide::OutputsByInputs;
  static constexpr int kOutputs = wide::kTileColumns / 2;

  __device__ void LoadWeights(const CUtensorMap& map, int output, int input, Weights& tile, Barrier& full) const {
    CopyBox(tile.panels[0][0], map, output, input, full);
    CopyBox(tile.panels[0][kOutputs], map, outputs + output, input, full);
  }

  __device__ void Finish(const wide::Corner& corner, const wide::Sums& sums) const {
    constexpr int kRuns = kOutputs / kRunColumns;
#pragma unroll
    for (int piece = 0; piece < wide::kSlabs * 2 * kRuns; ++piece) {
      const int slab = piece / (2 * kRuns), half = piece / kRuns % 2, run = piece % kRuns;
      const uint4 gate = sums[slab].Gather(half, run);
      const uint4 up = sums[slab].Gather(half, kRuns + run);
      const int64_t row = corner.Row(slab, half);
      const int column = corner.output + GatheredColumn(run);
      if (row >= rows) continue;
      Store(out + row * outputs + column, Gated(Unpack(gate), Unpack(up)));
      if (gate_up == nullptr) continue;
      StoreOnce(gate_up + row * 2 * outputs + column, gate);
      StoreOnce(gate_up + row * 2 * outputs + outputs + column, up);
    }
  }
};

// A tile is the gradient of 128 outputs.
struct GatedBackwardPass : GatedProductArgs {
  using Weights = wide::InputsByOutputs;
  static constexpr int kOutputs = wide::kTileColumns;

  __device__ void LoadWeights(const CUtensorMap& map, int output, int input, Weights& tile, Barrier& full) const {
    tile.Load(map, input, output, full);
  }

  __device__ void Finish(const wide::Corner& corner, const wide::Sums& sums) const {
    constexpr int kRuns = kOutputs / kRunColumns;
    constexpr int kPieces = wide::kSlabs * 2 * kRuns;
    constexpr int kInFlight = 8;
    // Rounding all first frees the registers for the loads.
    uint4 d_out[kPieces];
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      d_out[piece] = sums[piece / (2 * kRuns)].Gather(piece / kRuns % 2, piece % kRuns);
    }
    const auto row_of = [&](int piece) { return corner.Row(piece / (2 * kRuns), piece / kRuns % 2); };
    const auto column_of = [&](int piece) { return corner.output + GatheredColumn(piece % kRuns); };
    const auto gate_at = [&](int piece) { return gate_up + row_of(piece) * 2 * outputs + column_of(piece); };
    uint4 gates[kInFlight] = {}, ups[kInFlight] = {};
    const auto fetch = [&](int piece) {
      if (piece >= kPieces || row_of(piece) >= rows) return;
      gates[piece % kInFlight] = LoadOnce(gate_at(piece));
      ups[piece % kInFlight] = LoadOnce(gate_at(piece) + outputs);
    };
#pragma unroll
    for (int piece = 0; piece < kInFlight; ++piece) fetch(piece);
#pragma unroll
    for (int piece = 0; piece < kPieces; ++piece) {
      const GatedGradient d =
          GatedBackward(Unpack(gates[piece % kInFlight]), Unpack(ups[piece % kInFlight]), Unpack(d_out[piece]));
      fetch(piece + kInFlight);
      if (row_of(piece) >= rows) continue;
      StoreOnce(out + row_of(piece) * outputs + column_of(piece), Pack(d.out));
      StoreOnce(gate_at(piece), Pack(d.gate));
      StoreOnce(gate_at(piece) + outputs, Pack(d.up));
    }
  }
};

}  // namespace

void GatedProduct(const GatedProductArgs& args, cudaStream_t stream) {
  wide::Run(GatedForwardPass{args}, MapOf(args.weight, 2 * args.outputs, args.inputs, kPanel), stream);
}

void GatedProductBackward(const GatedProductArgs& args, cudaStream_t stream) {
  wide::Run(GatedBackwardPass{args}, MapOf(args.weight, args.inputs, args.outputs, kPanel), stream);
}

}  // namespace reins::cuda
