#include "engine/device/device.h"

#include <ATen/Parallel.h>
#include <c10/util/Logging.h>
#include <malloc.h>
#include <sys/resource.h>

#include <climits>
#include <cstdlib>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/gpus.h"
#include "base/host_memory.h"

namespace reins {
namespace {

constexpr const char* kNoGpu = "no GPU was found";

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(std::string why_no_gpu) : why_no_gpu_(std::move(why_no_gpu)) { at::init_num_threads(); }

  at::Device Torch() const override { return at::kCPU; }
  std::string Name() const override {
    const std::string name =
        std::to_string(at::get_num_threads()) + (at::get_num_threads() == 1 ? " CPU thread" : " CPU threads");
    return why_no_gpu_.empty() ? name : name + " (" + why_no_gpu_ + ")";
  }
  int64_t PeakMemoryBytes() const override {
    rusage usage{};
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_maxrss * 1024;
  }
  const Kernels& KernelsFor(at::ScalarType /*compute*/) const override { return PlainKernels(); }

  void Reserve(const MemoryPlan& /*plan*/, const std::function<void()>& allocate) override {
    allocate();
    // By default every large temporary is mapped afresh, and faulting its pages in costs more than filling them.
    mallopt(M_MMAP_MAX, 0);
    mallopt(M_TRIM_THRESHOLD, INT_MAX);
    mallopt(M_TOP_PAD, 64 << 20);
  }
  Tensor HostFloats(int64_t count) const override { return at::empty({count}); }
  std::function<void()> Capture(const std::function<void()>& work) override { return work; }
  void AdoptThread() override {}

  std::function<void()> Mark() override {
    return [] {};
  }

 private:
  std::string why_no_gpu_;
};

// Empty for the CPUs.
std::vector<GpuInfo> ChosenGpus(DeviceChoice choice, int index) {
  if (choice == DeviceChoice::kCpu) return {};
  std::vector<GpuInfo> gpus = FindGpus();
  if (!gpus.empty()) {
    RequireRecent(gpus[index % gpus.size()]);
  } else if (choice == DeviceChoice::kCuda) {
    throw ConfigError("cluster.device", std::string("is cuda, but ") + kNoGpu + "; use auto or cpu");
  }
  return gpus;
}

}  // namespace

#ifndef REINS_WITH_CUDA
std::unique_ptr<Device> OpenGpu(int /*index*/) { return nullptr; }  // FindGpus gives none in such a build.
#endif

DeviceBudget Device::Survey(DeviceChoice choice, int index, int64_t neighbours) {
  const std::vector<GpuInfo> gpus = ChosenGpus(choice, index);
  if (gpus.empty()) return {false, HostMemoryBytes() / neighbours};
  return {true, gpus[index % gpus.size()].memory_bytes / CeilDiv(neighbours, std::ssize(gpus))};
}

std::unique_ptr<Device> Device::Open(DeviceChoice choice, int index) {
  // Otherwise each of libtorch's messages ends in pages of stack frames.
  c10::SetStackTraceFetcher([] { return std::string(); });
  // libtorch then asks for huge pages, which makes first touching a large tensor far cheaper.
  setenv("THP_MEM_ALLOC_ENABLE", "1", /*replace=*/0);
  if (const size_t gpus = ChosenGpus(choice, index).size()) return OpenGpu(index % static_cast<int>(gpus));
  return std::make_unique<CpuDevice>(choice == DeviceChoice::kCpu ? "" : kNoGpu);
}

}  // namespace reins
