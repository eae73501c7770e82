#pragma once

#include <functional>
#include <memory>
#include <string>

#include "engine/kernels/kernels.h"
#include "spec/memory_plan.h"
#include "spec/settings.h"

namespace reins {

// A GPU, or this machine's CPUs. The thread that opens it is the only one to use it, and it outlives its graphs.
class Device {
 public:
  // Throws InputError if CUDA is demanded and absent.
  static std::unique_ptr<Device> Open(DeviceChoice choice);
  virtual ~Device() = default;

  virtual at::Device Torch() const = 0;
  virtual std::string Name() const = 0;
  virtual DeviceBudget Budget() const = 0;
  virtual int64_t PeakMemoryBytes() const = 0;
  virtual const Kernels& KernelsFor(at::ScalarType compute) const = 0;

  // Runs `allocate`, which makes the plan's long-lived tensors, and holds all later allocations to the plan.
  virtual void Reserve(const MemoryPlan& plan, const std::function<void()>& allocate) = 0;

  // float32 host memory that the device can copy to at full speed. Slow to make, so keep it.
  virtual Tensor HostFloats(int64_t count) const = 0;

  // Records the kernels that `work` queues, and returns what queues them again. `work` is also run once. Graphs share
  // their temporary memory, so capture the largest first.
  virtual std::function<void()> Capture(const std::function<void()>& work) = 0;

  // Returns what waits for all the work queued so far.
  virtual std::function<void()> Mark() = 0;
};

// Null if there is no usable GPU, or the build has no CUDA; `why_not` then says which.
std::unique_ptr<Device> OpenCudaDevice(std::string& why_not);

}  // namespace reins
