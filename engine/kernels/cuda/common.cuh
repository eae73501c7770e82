#pragma once

#include <cuda_bf16.h>
#include <cuda_runtime.h>

#include <mutex>
#include <stdexcept>
#include <string>
#include <unordered_map>

#include "base/arithmetic.h"
#include "engine/kernels/cuda/launches.h"
#include "engine/kernels/dealing.h"

namespace reins::cuda {

inline constexpr int kWarp = 32;
inline constexpr unsigned kAllLanes = 0xffffffffU;
inline constexpr float kLog2E = 1.4426950408889634F;

inline void Check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(std::string("CUDA: ") + cudaGetErrorString(status));
}

// Lets a kernel take that much dynamic shared memory, and returns whether it may start early. That depends on the code
// and not on the device: a later GPU can run what was compiled for an A100, in which AwaitEarlier does nothing.
inline bool PrepareKernel(const void* kernel, int shared_bytes) {
  static std::mutex mutex;
  static std::unordered_map<const void*, cudaFuncAttributes> known;
  const std::lock_guard<std::mutex> lock(mutex);
  auto found = known.find(kernel);
  if (found == known.end()) {
    cudaFuncAttributes asked{};
    Check(cudaFuncGetAttributes(&asked, kernel));
    found = known.emplace(kernel, asked).first;
  }
  cudaFuncAttributes& attributes = found->second;
  // Never lowered, since a graph may hold a launch that takes more.
  if (shared_bytes > attributes.maxDynamicSharedSizeBytes) {
    Check(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes));
    attributes.maxDynamicSharedSizeBytes = shared_bytes;
  }
  return attributes.ptxVersion >= 90;
}

// From Hopper on, the kernel may start while those before it still run, which hides the launch gaps that dominate
// small decode steps. So every kernel calls AwaitInputs before it touches what another kernel reads or writes. Before
// that it may read what stays the same for a whole pass, such as weights and positions.
template <typename Args>
void Launch(void (*kernel)(Args), const Args& args, dim3 grid, int threads, cudaStream_t stream, int shared_bytes = 0,
            unsigned cluster_blocks = 1) {
  if (grid.x == 0 || grid.y == 0) return;
  const bool starts_early = PrepareKernel(reinterpret_cast<const void*>(kernel), shared_bytes);
  cudaLaunchAttribute attributes[] = {{cudaLaunchAttributeProgrammaticStreamSerialization},
                                      {cudaLaunchAttributeClusterDimension}};
  attributes[0].val.programmaticStreamSerializationAllowed = 1;
  attributes[1].val.clusterDim = {cluster_blocks, 1, 1};
  const unsigned used = cluster_blocks > 1 ? 2 : starts_early ? 1 : 0;
  const cudaLaunchConfig_t config{grid, dim3(threads), static_cast<size_t>(shared_bytes), stream, attributes, used};
  Check(cudaLaunchKernelEx(&config, kernel, args));
}

inline unsigned Blocks(int64_t items, int64_t per_block) { return static_cast<unsigned>(CeilDiv(items, per_block)); }

__device__ inline void LetNextStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// Waits for the kernel before, which has waited for all before it.
__device__ inline void AwaitEarlier() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ inline void AwaitInputs() {
  LetNextStart();
  AwaitEarlier();
}

__device__ inline int DealtTask(int round) { return TaskOfBlock(round, blockIdx.x, gridDim.x); }

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

__device__ inline int64_t ThreadInGrid() { return static_cast<int64_t>(blockIdx.x) * blockDim.x + threadIdx.x; }

// Eight values in registers: one 16-byte access of bfloat16, or two of float32.
struct Eight {
  static constexpr int kSize = 8;
  float v[kSize];

  __device__ float& operator[](int i) { return v[i]; }
  __device__ float operator[](int i) const { return v[i]; }
};

#define REINS_EACH(i) _Pragma("unroll") for (int i = 0; i < Eight::kSize; ++i)

__device__ inline Eight Load(const float* from) {
  const float4 a = reinterpret_cast<const float4*>(from)[0];
  const float4 b = reinterpret_cast<const float4*>(from)[1];
  return {{a.x, a.y, a.z, a.w, b.x, b.y, b.z, b.w}};
}

__device__ inline Eight Unpack(uint4 packed) {
  const uint32_t pairs[4] = {packed.x, packed.y, packed.z, packed.w};
  Eight x;
  REINS_EACH(i) x[i] = __uint_as_float(i % 2 == 0 ? pairs[i / 2] << 16 : pairs[i / 2] & 0xffff0000U);
  return x;
}

__device__ inline Eight Load(const Bf16* from) { return Unpack(*reinterpret_cast<const uint4*>(from)); }

__device__ inline void Store(float* to, const Eight& x) {
  reinterpret_cast<float4*>(to)[0] = {x[0], x[1], x[2], x[3]};
  reinterpret_cast<float4*>(to)[1] = {x[4], x[5], x[6], x[7]};
}

__device__ inline uint32_t PackPair(float low, float high) {
  const __nv_bfloat162_raw pair = __floats2bfloat162_rn(low, high);
  return pair.x | (static_cast<uint32_t>(pair.y) << 16);
}

__device__ inline uint4 Pack(const Eight& x) {
  return {PackPair(x[0], x[1]), PackPair(x[2], x[3]), PackPair(x[4], x[5]), PackPair(x[6], x[7])};
}

__device__ inline void Store(Bf16* to, const Eight& x) { *reinterpret_cast<uint4*>(to) = Pack(x); }

// For what would be out of the L2 cache anyway by the time that it is read.
__device__ inline void StoreOnce(Bf16* to, uint4 packed) { __stcs(reinterpret_cast<uint4*>(to), packed); }

__device__ inline float Exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

struct Sum {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Max {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return max(a, b);
  }
};

// Over aligned groups of `lanes` lanes, a power of two. The whole warp calls it, and every lane gets its result.
template <typename T, typename Op>
__device__ T LaneReduce(T value, Op op, int lanes = kWarp) {
  for (int distance = 1; distance < lanes; distance *= 2) {
    value = op(value, __shfl_xor_sync(kAllLanes, value, distance));
  }
  return value;
}

// The whole block calls it, and every thread gets the result. Unlike CUB's, it takes any number of warps at run time.
template <typename T, typename Op>
__device__ T BlockReduce(T value, Op op, T identity) {
  __shared__ T by_warp[kWarp];
  const int lane = threadIdx.x % kWarp;
  value = LaneReduce(value, op);
  __syncthreads();
  if (lane == 0) by_warp[threadIdx.x / kWarp] = value;
  __syncthreads();
  return LaneReduce(lane < blockDim.x / kWarp ? by_warp[lane] : identity, op);
}

// Calls visit(index, value) for this thread's share of a row that the block reads. Loads are single floats, since a
// vocabulary of any size leaves rows unaligned; having several in flight makes up for that.
template <typename Visit>
__device__ void ForEachInRow(const float* row, int size, Visit visit) {
  constexpr int kInFlight = 8;
  for (int first = threadIdx.x; first < size; first += blockDim.x * kInFlight) {
    float loaded[kInFlight];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) loaded[i] = row[min(first + i * static_cast<int>(blockDim.x), size - 1)];
#pragma unroll
    for (int i = 0; i < kInFlight; ++i) {
      const int index = first + i * blockDim.x;
      if (index < size) visit(index, loaded[i]);
    }
  }
}

// A sum of exponentials, exp(peak) * scaled, that cannot overflow.
struct ExpSum {
  // Finite, so that adding nothing but -inf gives 0 and not NaN.
  static constexpr float kFloor = -1e30F;

  float peak = kFloor;
  float scaled = 0;

  template <int kCount>
  __device__ void Add(const float (&exponents)[kCount]) {
    float new_peak = peak;
#pragma unroll
    for (const float exponent : exponents) new_peak = max(new_peak, exponent);
    scaled *= __expf(peak - new_peak);
#pragma unroll
    for (const float exponent : exponents) scaled += __expf(exponent - new_peak);
    peak = new_peak;
  }

  __device__ ExpSum OverBlock() const {
    const float block_peak = BlockReduce(peak, Max{}, kFloor);
    return {block_peak, BlockReduce(scaled * __expf(peak - block_peak), Sum{}, 0.0F)};
  }

  __device__ float LogShare(float exponent) const { return (exponent - peak) - logf(scaled); }
};

}  // namespace reins::cuda
