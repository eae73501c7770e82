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
  // Throws InputError if a GPU is demanded and absent, or is there and cannot be used.
  // GPU numbers wrap around.
  static std::unique_ptr<Device> Open(DeviceChoice choice, int index = 0);
  // This worker's part of the device, where `neighbours` workers share the node's. It makes no CUDA context.
  static DeviceBudget Survey(DeviceChoice choice, int index, int64_t neighbours);
  virtual ~Device() = default;

  virtual at::Device Torch() const = 0;
  virtual std::string Name() const = 0;
  virtual int64_t PeakMemoryBytes() const = 0;
  virtual const Kernels& KernelsFor(at::ScalarType compute) const = 0;

  // Runs `allocate`, which makes the plan's long-lived tensors, and holds all later allocations to the plan.
  virtual void Reserve(const MemoryPlan& plan, const std::function<void()>& allocate) = 0;

  // float32 host memory that the device can copy to at full speed. Slow to make, so keep it. Any thread may call it.
  virtual Tensor HostFloats(int64_t count) const = 0;

  // Records the kernels that `work` queues, and returns what queues them again. `work` is also run once. Graphs share
  // their temporary memory, so capture the largest first.
  virtual std::function<void()> Capture(const std::function<void()>& work) = 0;

  // Lets another thread queue work, beside that of the first.
  virtual void AdoptThread() = 0;
  // Returns what waits for all the work queued so far.
  virtual std::function<void()> Mark() = 0;
};

// One of those that FindGpus gives.
std::unique_ptr<Device> OpenGpu(int index);

}  // namespace reins
