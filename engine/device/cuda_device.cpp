#include <ATen/cuda/CUDAContext.h>
#include <ATen/cuda/CUDAEvent.h>
#include <ATen/cuda/CUDAGraph.h>
#include <absl/strings/str_format.h>
#include <c10/core/AllocatorConfig.h>
#include <c10/cuda/CUDACachingAllocator.h>
#include <sys/mman.h>

#include "base/error.h"
#include "base/memory_size.h"
#include "engine/device/device.h"
#include "engine/kernels/cuda/fused_kernels.h"
#include "engine/kernels/hopper/hopper_kernels.h"

namespace reins {
namespace {

class CudaDevice final : public Device {
 public:
  explicit CudaDevice(int index) : index_(static_cast<c10::DeviceIndex>(index)) {
    // The job's driver judges a rank that is lost. libtorch would end this process for it, even over a lost generator.
    setenv("TORCH_NCCL_ASYNC_ERROR_HANDLING", "0", /*replace=*/1);
    setenv("TORCH_NCCL_ENABLE_MONITORING", "0", /*replace=*/1);
    setenv("TORCH_NCCL_DUMP_ON_TIMEOUT", "0", /*replace=*/1);
    at::globalContext().lazyInitDevice(at::kCUDA);
    c10::cuda::set_device(index_);
    properties_ = at::cuda::getDeviceProperties(index_);
    // Graphs cannot be captured on the default stream. One for the process, since cuBLAS keeps a workspace for each.
    static const c10::cuda::CUDAStream stream = c10::cuda::getStreamFromPool(/*isHighPriority=*/false, index_);
    c10::cuda::setCurrentCUDAStream(stream);
    at::globalContext().setAllowBF16ReductionCuBLAS(/*allow_reduced_precision=*/false);
    graph_pool_ = at::cuda::graph_pool_handle();
  }

  ~CudaDevice() override { c10::cuda::CUDACachingAllocator::setMemoryFraction(1, index_); }

  at::Device Torch() const override { return {at::kCUDA, index_}; }
  std::string Name() const override { return properties_->name; }
  int64_t PeakMemoryBytes() const override {
    return c10::cuda::CUDACachingAllocator::getDeviceStats(index_).reserved_bytes[0].peak;
  }
  const Kernels& KernelsFor(at::ScalarType compute) const override {
    if (compute != at::kBFloat16) return PlainKernels();
    const cudaDeviceProp& gpu = *at::cuda::getCurrentDeviceProperties();
    return gpu.major == 9 && gpu.minor == 0 ? HopperKernels() : FusedKernels();
  }

  void Reserve(const MemoryPlan& plan, const std::function<void()>& allocate) override {
    c10::cuda::CUDACachingAllocator::emptyCache();
    size_t free = 0;
    size_t total = 0;
    C10_CUDA_CHECK(cudaMemGetInfo(&free, &total));
    if (static_cast<int64_t>(free) < plan.TotalBytes()) {
      throw Error(
          absl::StrFormat("the job plans for %.1f GiB of the %s, but other programs leave only %.1f GiB; stop "
                          "them, or set cluster.memory_limit_gib=%d",
                          Gib(plan.TotalBytes()), Name(), Gib(static_cast<int64_t>(free)), free >> 30U));
    }
    c10::cuda::CUDACachingAllocator::setMemoryFraction(
        static_cast<double>(plan.usable_bytes) / static_cast<double>(total), index_);
    // Micro-batches never have the same size twice, which fragments fixed segments. Growing ones are slow to map,
    // so the long-lived tensors do without.
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:False");
    allocate();
    c10::cuda::CUDACachingAllocator::emptyCache();
    c10::CachingAllocator::setAllocatorSettings("expandable_segments:True");
  }

  // Not libtorch's page-locked memory, whose sizes round up to a power of two.
  Tensor HostFloats(int64_t count) const override {
    c10::cuda::set_device(index_);
    // Pages of its own: CUDA refuses a copy from memory that is only partly locked.
    const size_t bytes = count * sizeof(float);
    void* const data = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (data == MAP_FAILED) throw Error(absl::StrFormat("cannot get %d MiB of host memory", bytes >> 20U));
    madvise(data, bytes, MADV_HUGEPAGE);
    at::from_blob(data, {count}, at::kFloat).zero_();  // Maps the pages in on every core at once.
    const bool locked = cudaHostRegister(data, bytes, cudaHostRegisterDefault) == cudaSuccess;
    if (!locked) cudaGetLastError();  // The system limits locked memory, so copies will be slower.
    const auto release = [bytes, locked](void* pages) {
      if (locked) cudaHostUnregister(pages);
      munmap(pages, bytes);
    };
    return at::from_blob(data, {count}, release, at::kFloat);
  }

  std::function<void()> Capture(const std::function<void()>& work) override {
    work();  // cuBLAS allocates on first use, which a capture forbids.
    auto graph = std::make_shared<at::cuda::CUDAGraph>();
    graph->capture_begin(graph_pool_, cudaStreamCaptureModeThreadLocal);
    work();
    graph->capture_end();
    return [graph] { graph->replay(); };
  }

  void AdoptThread() override {
    c10::cuda::set_device(index_);
    // Not one for all, which a kernel that waits for a lost rank would hold up.
    c10::cuda::setCurrentCUDAStream(c10::cuda::getStreamFromPool(/*isHighPriority=*/true, index_));
  }

  std::function<void()> Mark() override {
    auto event = std::make_shared<at::cuda::CUDAEvent>();
    event->record();
    return [event] { event->synchronize(); };
  }

 private:
  const c10::DeviceIndex index_;

  const cudaDeviceProp* properties_;
  c10::cuda::MempoolId_t graph_pool_;
};

}  // namespace

std::unique_ptr<Device> OpenGpu(int index) { return std::make_unique<CudaDevice>(index); }

}  // namespace reins
