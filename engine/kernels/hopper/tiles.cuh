#pragma once

// Tiles of matrices in shared memory, and the queues through which the copy engine fills them.

#include <cuda.h>
#include <cudaTypedefs.h>

#include "engine/kernels/cuda/common.cuh"
#include "engine/kernels/hopper/launches.h"

namespace reins::cuda {

// The columns that the hardware swizzles together: 128 bytes.
inline constexpr int kPanel = 64;
inline constexpr int kTileAlignment = 1024;

// A contiguous matrix, of which one copy takes `box_rows` rows of a panel. What lies outside it reads as zeros.
inline CUtensorMap MapOf(const Bf16* matrix, int64_t rows, int64_t columns, int box_rows) {
  static const auto encode = [] {
    void* function = nullptr;
    Check(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", &function, 12000, cudaEnableDefault));
    return reinterpret_cast<PFN_cuTensorMapEncodeTiled_v12000>(function);
  }();
  const cuuint64_t sizes[] = {static_cast<cuuint64_t>(columns), static_cast<cuuint64_t>(rows)};
  const cuuint64_t row_bytes = columns * sizeof(Bf16);
  const cuuint32_t box[] = {kPanel, static_cast<cuuint32_t>(box_rows)};
  const cuuint32_t steps[] = {1, 1};
  CUtensorMap map;
  if (encode(&map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, const_cast<Bf16*>(matrix), sizes, &row_bytes, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE) != CUDA_SUCCESS) {
    throw std::runtime_error("CUDA: the copy engine cannot read a matrix of this size or alignment");
  }
  return map;
}

template <typename Layout>
__device__ Layout& SharedAs() {
  extern __shared__ __align__(kTileAlignment) unsigned char dynamic_memory[];
  return *reinterpret_cast<Layout*>(dynamic_memory);
}

__device__ inline void SyncCluster() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// Completes a phase when enough threads have arrived, and all the bytes that they announced.
struct Barrier {
  __device__ void Init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(this)), "r"(arrivals));
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
  }

  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(this)) : "memory");
  }

  __device__ void ArriveIn(int block_of_cluster) {
    asm volatile(
        "{\n.reg .b32 other;\nmapa.shared::cluster.u32 other, %0, %1;\n"
        "mbarrier.arrive.shared::cluster.b64 _, [other];\n}" ::"r"(SharedAddress(this)),
        "r"(block_of_cluster)
        : "memory");
  }

  __device__ void ArriveExpecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(this)), "r"(bytes)
                 : "memory");
  }

  __device__ void Await(int parity) {
    asm volatile(
        "{\n.reg .pred done;\nagain:\nmbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
        "@!done bra again;\n}" ::"r"(SharedAddress(this)),
        "r"(parity)
        : "memory");
  }

  uint64_t state;
};

// Writes to the same place in another block of the cluster, as bytes that its barrier expects.
__device__ inline void Send(float4 x, int block_of_cluster, float4* to, Barrier& full) {
  asm volatile(
      "{\n.reg .b32 to, full;\nmapa.shared::cluster.u32 to, %0, %2;\nmapa.shared::cluster.u32 full, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [full];\n}" ::"r"(
          SharedAddress(to)),
      "r"(SharedAddress(&full)), "r"(block_of_cluster), "f"(x.x), "f"(x.y), "f"(x.z), "f"(x.w)
      : "memory");
}

// Guards one buffer, which a loader and some warps use in turn. Its uses are counted from 0.
struct Slot {
  __device__ void Init(int reading_warps, int loading_threads = 1) {
    full.Init(loading_threads);
    empty.Init(reading_warps);
  }
  __device__ void AwaitEmpty(uint32_t use) { empty.Await(~use & 1); }
  __device__ void AwaitFull(uint32_t use) { full.Await(use & 1); }
  __device__ void Release() {
    if (threadIdx.x % kWarp == 0) empty.Arrive();
  }

  Barrier full, empty;
};

// Buffers that are filled and read in order. Each side counts the entries for itself.
template <typename Entry, int kDepth>
struct Queue {
  __device__ void Init(int reading_warps, int loading_threads = 1) {
    for (Slot& slot : slots) slot.Init(reading_warps, loading_threads);
  }
  __device__ Entry& AwaitEmpty(uint32_t n) {
    slots[n % kDepth].AwaitEmpty(n / kDepth);
    return entries[n % kDepth];
  }
  __device__ Barrier& Full(uint32_t n) { return slots[n % kDepth].full; }
  __device__ const Entry& AwaitFull(uint32_t n) {
    slots[n % kDepth].AwaitFull(n / kDepth);
    return entries[n % kDepth];
  }
  __device__ void Release(uint32_t n) { slots[n % kDepth].Release(); }
  // For entries that every block of the cluster helps to fill.
  template <int kBlocks>
  __device__ void ReleaseInCluster(uint32_t n) {
    if (threadIdx.x % kWarp < kBlocks) slots[n % kDepth].empty.ArriveIn(threadIdx.x % kWarp);
  }

  Entry entries[kDepth];
  Slot slots[kDepth];
};

// How long the L2 cache should keep what a copy reads, in the hardware's encoding.
enum class Keep : uint64_t { kAsUsual = 0x1000000000000000, kBriefly = 0x12F0000000000000 };

__device__ inline void CopyBox(void* to, const CUtensorMap& map, int row, int column, Barrier& full,
                               Keep keep = Keep::kAsUsual) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedAddress(to)),
      "l"(&map), "r"(column), "r"(row), "r"(SharedAddress(&full)), "l"(static_cast<uint64_t>(keep))
      : "memory");
}

// To the same place, and the same barrier, in every block of the cluster.
template <int kBlocks>
__device__ void CopyBoxToCluster(void* to, const CUtensorMap& map, int row, int column, Barrier& full) {
  asm volatile(
      "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::cluster "
      "[%0], [%1, {%2, %3}], [%4], %5;" ::"r"(SharedAddress(to)),
      "l"(&map), "r"(column), "r"(row), "r"(SharedAddress(&full)), "h"(static_cast<uint16_t>((1 << kBlocks) - 1))
      : "memory");
}

template <int kRows, int kColumns>
struct alignas(kTileAlignment) Tile {
  // The caller announces sizeof(Tile) bytes to `full`.
  template <int kBoxRows = kRows>
  __device__ void Load(const CUtensorMap& map, int row, int column, Barrier& full, Keep keep = Keep::kAsUsual) {
#pragma unroll
    for (int panel = 0; panel < kColumns / kPanel; ++panel) {
#pragma unroll
      for (int first = 0; first < kRows; first += kBoxRows) {
        CopyBox(panels[panel][first], map, row + first, column + panel * kPanel, full, keep);
      }
    }
  }

  // An operand of a product that sums over columns 16 k to 16 k + 15.
  __device__ uint64_t Columns(int k, int first_row = 0) const {
    return Describe(panels[0][first_row], (k / 4 * kRows * kPanel + k % 4 * 16) * sizeof(Bf16));
  }
  // An operand of a product that sums over rows 16 k to 16 k + 15.
  __device__ uint64_t Rows(int k) const { return Describe(panels, k * 16 * kPanel * sizeof(Bf16)); }

  Bf16 panels[kColumns / kPanel][kRows][kPanel];

 private:
  __device__ static uint64_t Describe(const void* start, uint32_t offset) {
    constexpr uint32_t kBetweenPanels = sizeof(panels[0]) / 16;
    constexpr uint64_t kBetweenEightRows = 8 * sizeof(panels[0][0]) / 16;
    constexpr uint64_t kSwizzled128Bytes = 1;
    const uint32_t low = (SharedAddress(start) & 0x3ffff) / 16 + (kBetweenPanels << 16) + offset / 16;
    return kSwizzled128Bytes << 62 | kBetweenEightRows << 32 | low;
  }
};

__device__ inline void PrefetchMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map) : "memory");
}

}  // namespace reins::cuda
