#pragma once

// What NVIDIA's driver says of this machine's GPUs. Its libraries are loaded when needed, so that Reins starts where
// there are none.

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace reins {

// How a job asks for CPUs, which is how a message about unusable GPUs ends.
inline constexpr const char* kChooseCpus = "set cluster.device=cpu";

struct GpuInfo {
  std::string name;
  std::string uuid;  // As nvidia-smi writes it.
  int64_t memory_bytes = 0;
  int major = 0;  // Of its compute capability.
  int minor = 0;
};

// Those that CUDA shows this process, in its order. It makes no CUDA context. Empty only where there is no GPU to use:
// if there is one, and the driver or this build cannot serve it, it throws InputError.
std::vector<GpuInfo> FindGpus(const std::string& choose_cpus = kChooseCpus);

// Throws InputError if the GPU is older than Reins's kernels.
void RequireRecent(const GpuInfo& gpu, const std::string& choose_cpus = kChooseCpus);

struct GpuUse {
  int64_t memory_bytes = 0;
  int64_t used_memory_bytes = 0;
  std::optional<double> utilization;  // From 0 to 1.
};

// By all programs, just now. Nothing, if the driver does not say.
std::optional<GpuUse> ReadGpuUse(const std::string& uuid);

}  // namespace reins
