#pragma once

// Products on the tensor cores by a warpgroup, which is four warps. They run in the background, in committed batches.

#include "engine/kernels/hopper/tiles.cuh"

namespace reins::cuda {

inline constexpr int kWarpgroup = 4 * kWarp;
inline constexpr int kWarpgroupRows = 64;

// Known to the compiler to be the same in all lanes.
__device__ inline int WarpgroupIndex() { return __shfl_sync(kAllLanes, threadIdx.x / kWarpgroup, 0); }

inline constexpr int kSplitRolesThreads = 3 * kWarpgroup;

// One warp loads. Two warpgroups compute, with nearly all the registers, and are told which of them they are.
template <typename Load, typename Compute>
__device__ void SplitRoles(Load load, Compute compute) {
  __syncthreads();
  AwaitInputs();
  const int warpgroup = WarpgroupIndex();
  if (warpgroup == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (threadIdx.x < kWarp) load();
  } else {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    compute(warpgroup - 1);
  }
}

inline constexpr int kRunColumns = 32;
__device__ inline int GatheredColumn(int run) { return run * kRunColumns + threadIdx.x % 4 * Eight::kSize; }

// A thread's share of a float32 matrix [kWarpgroupRows, kColumns]: a quarter of each of two rows.
template <int kColumns>
struct Fragment {
  static constexpr int kSize = kColumns / 2;

  // Which of the thread's two rows value i is in.
  __device__ static constexpr int Half(int i) { return i / 2 % 2; }
  __device__ static int Row(int half) {
    return threadIdx.x % kWarpgroup / kWarp * 16 + threadIdx.x % kWarp / 4 + half * 8;
  }
  // Value i is in column FirstColumn() + Offset(i).
  __device__ static int FirstColumn() { return threadIdx.x % 4 * 2; }
  __device__ static constexpr int Offset(int i) { return i / 4 * 8 + i % 2; }

  __device__ float& operator[](int i) { return v[i]; }
  __device__ float operator[](int i) const { return v[i]; }

  // Keeps the compiler from moving a use of the values across the start of a product, or the wait for it.
  __device__ void Pin() {
#pragma unroll
    for (float& value : v) asm volatile("" : "+f"(value)::"memory");
  }

  // Eight adjacent values of one of the thread's rows, from GatheredColumn(run), scaled and rounded. The whole warp
  // calls it: the four lanes of a row transpose their pairs.
  __device__ uint4 Gather(int half, int run, float scale = 1) const {
    uint32_t pairs[4];
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const int i = (run * 4 + j) * 4 + half * 2;
      pairs[j] = PackPair(v[i] * scale, v[i + 1] * scale);
    }
#pragma unroll
    for (int distance = 1; distance <= 2; ++distance) {
      const bool upper = (threadIdx.x & distance) != 0;
#pragma unroll
      for (int j = 0; j < 4; ++j) {
        if ((j & distance) != 0) continue;
        const uint32_t taken = __shfl_xor_sync(kAllLanes, upper ? pairs[j] : pairs[j + distance], distance);
        pairs[j] = upper ? taken : pairs[j];
        pairs[j + distance] = upper ? pairs[j + distance] : taken;
      }
    }
    return {pairs[0], pairs[1], pairs[2], pairs[3]};
  }

  float v[kSize];
};

// A fragment in bfloat16, as the left operand of another product.
template <int kColumns>
struct Rounded {
  __device__ void Set(const Fragment<kColumns>& x) {
#pragma unroll
    for (int i = 0; i < kColumns / 4; ++i) pairs[i] = PackPair(x[2 * i], x[2 * i + 1]);
#pragma unroll
    for (uint32_t& pair : pairs) asm volatile("" : "+r"(pair)::"memory");
  }

  uint32_t pairs[kColumns / 4];
};

#define REINS_EACH_OF(fragment, i) _Pragma("unroll") for (int i = 0; i < (fragment).kSize; ++i)

// An instruction names each register of its result, so it is spelled out for each width.
#define REINS_NAMES_8 "%0, %1, %2, %3"
#define REINS_NAMES_16 REINS_NAMES_8 ", %4, %5, %6, %7"
#define REINS_NAMES_32 REINS_NAMES_16 ", %8, %9, %10, %11, %12, %13, %14, %15"
#define REINS_NAMES_64 REINS_NAMES_32 ", %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define REINS_NAMES_128                                                                                    \
  REINS_NAMES_64                                                                                           \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, " \
  "%52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define REINS_VALUES_8(i) "+f"(c[i]), "+f"(c[i + 1]), "+f"(c[i + 2]), "+f"(c[i + 3])
#define REINS_VALUES_16(i) REINS_VALUES_8(i), REINS_VALUES_8(i + 4)
#define REINS_VALUES_32(i) REINS_VALUES_16(i), REINS_VALUES_16(i + 8)
#define REINS_VALUES_64(i) REINS_VALUES_32(i), REINS_VALUES_32(i + 16)
#define REINS_VALUES_128(i) REINS_VALUES_64(i), REINS_VALUES_64(i + 32)
#define REINS_WGMMA(n) "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32.bf16.bf16 {" REINS_NAMES_##n "}, "

// c = a b^T or, if b is summed over its rows, a b; plus c if `add`. Over 16 columns of the tile a.
#define REINS_TILE_BY_TILE(n, tiles, add_flag, rows_flag)                                       \
  template <bool kRowsOfB>                                                                      \
  __device__ void MultiplyStep(Fragment<n>& c, uint64_t a, uint64_t b, bool add) {              \
    asm volatile("{\n.reg .pred add;\nsetp.ne.b32 add, " add_flag ", 0;\n" REINS_WGMMA(n) tiles \
                 ", add, 1, 1, 0, " rows_flag ";\n}"                                            \
                 : REINS_VALUES_##n(0)                                                          \
                 : "l"(a), "l"(b), "r"(static_cast<int>(add)), "n"(kRowsOfB ? 1 : 0));          \
  }
REINS_TILE_BY_TILE(8, "%4, %5", "%6", "%7")
REINS_TILE_BY_TILE(16, "%8, %9", "%10", "%11")
REINS_TILE_BY_TILE(32, "%16, %17", "%18", "%19")
REINS_TILE_BY_TILE(64, "%32, %33", "%34", "%35")
REINS_TILE_BY_TILE(128, "%64, %65", "%66", "%67")

// c += a b, over 16 columns in registers and 16 rows of a tile.
#define REINS_REGISTERS_BY_TILE(n, operands)                                           \
  __device__ inline void MultiplyStep(Fragment<n>& c, const uint32_t* a, uint64_t b) { \
    asm volatile(REINS_WGMMA(n) operands ", 1, 1, 1, 1;"                               \
                 : REINS_VALUES_##n(0)                                                 \
                 : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b));                \
  }
REINS_REGISTERS_BY_TILE(64, "{%32, %33, %34, %35}, %36")
REINS_REGISTERS_BY_TILE(128, "{%64, %65, %66, %67}, %68")

__device__ inline void BeginBatch() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void CommitBatch() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits for all but the newest `kLeft` batches, which makes `results` ready.
template <int kLeft, typename... Fragments>
__device__ void AwaitBatches(Fragments&... results) {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kLeft) : "memory");
  (results.Pin(), ...);
}

// Starts a batch: c = a b^T, plus c if `add`, for the warpgroup's rows of a, which begin at `first_row`.
template <int kRowsOfA, int kRowsOfB, int kInner>
__device__ void StartProduct(Fragment<kRowsOfB>& c, const Tile<kRowsOfA, kInner>& a, int first_row,
                             const Tile<kRowsOfB, kInner>& b, bool add = false) {
  BeginBatch();
#pragma unroll
  for (int k = 0; k < kInner / 16; ++k) MultiplyStep<false>(c, a.Columns(k, first_row), b.Columns(k), add || k > 0);
  CommitBatch();
}

// Starts a batch: c += a b.
template <int kInner, int kColumns>
__device__ void StartSum(Fragment<kColumns>& c, const Rounded<kInner>& a, const Tile<kInner, kColumns>& b) {
  c.Pin();
  BeginBatch();
#pragma unroll
  for (int k = 0; k < kInner / 16; ++k) MultiplyStep(c, &a.pairs[4 * k], b.Rows(k));
  CommitBatch();
}

}  // namespace reins::cuda
