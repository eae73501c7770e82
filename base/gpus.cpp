#include "base/gpus.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <dlfcn.h>
#include <unistd.h>

#include <array>
#include <cstdlib>

#include "base/error.h"

namespace reins {
namespace {

constexpr int kLeastCuda = 13000;  // 13.0, which came with driver 580.
constexpr int kLeastMajor = 8;

// From cuda.h, which a build for CPUs lacks.
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kMajorAttribute = 75;
constexpr int kMinorAttribute = 76;

class DriverLibrary {
 public:
  explicit DriverLibrary(const char* file) : handle_(dlopen(file, RTLD_NOW)) {}

  bool loaded() const { return handle_ != nullptr; }

  // Both libraries' functions return 0 for success.
  template <typename... Arguments>
  int Status(const char* name, Arguments... arguments) const {
    void* function = loaded() ? dlsym(handle_, name) : nullptr;
    return function == nullptr ? -1 : reinterpret_cast<int (*)(Arguments...)>(function)(arguments...);
  }

  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    return Status(name, arguments...) == 0;
  }

 private:
  void* handle_;
};

// Its calls fail if it could not start.
const DriverLibrary& Nvml() {
  static const DriverLibrary nvml = [] {
    const DriverLibrary library("libnvidia-ml.so.1");
    library.Call("nvmlInit_v2");
    return library;
  }();
  return nvml;
}

[[noreturn]] void Refuse(const std::string& problem, const std::string& choose_cpus) {
  throw InputError(absl::StrCat(problem, ". To use the CPUs instead, ", choose_cpus));
}

std::string DescribeOldDriver(int cuda) {
  std::array<char, 80> version{};
  const bool known = Nvml().Call("nvmlSystemGetDriverVersion", version.data(), static_cast<unsigned>(version.size()));
  return absl::StrFormat(
      "the NVIDIA driver is too old: it is %sfor CUDA %d.%d, and Reins needs version 580 or later, for CUDA 13. Update "
      "it or, on data-centre GPUs, put NVIDIA's cuda-compat-13-0 libraries on LD_LIBRARY_PATH",
      known ? absl::StrCat("version ", version.data(), ", ") : "", cuda / 1000, cuda % 1000 / 10);
}

std::string DescribeFailure(const DriverLibrary& cuda, int status) {
  const char* text = "unknown error";
  if (const char* own = nullptr; cuda.Call("cuGetErrorString", status, &own)) text = own;
  return absl::StrCat(
      "the NVIDIA driver does not start: ", text, " (CUDA error ", status,
      "). Check nvidia-smi and CUDA_VISIBLE_DEVICES; after an update of the driver, restart the machine");
}

GpuInfo Describe(const DriverLibrary& cuda, int index) {
  GpuInfo gpu;
  int handle = 0;
  std::array<char, 128> name{};
  std::array<char, 16> uuid{};
  size_t bytes = 0;
  if (!cuda.Call("cuDeviceGet", &handle, index) ||
      !cuda.Call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), handle) ||
      !cuda.Call("cuDeviceGetUuid_v2", uuid.data(), handle) || !cuda.Call("cuDeviceTotalMem_v2", &bytes, handle) ||
      !cuda.Call("cuDeviceGetAttribute", &gpu.major, kMajorAttribute, handle) ||
      !cuda.Call("cuDeviceGetAttribute", &gpu.minor, kMinorAttribute, handle)) {
    throw Error(absl::StrCat("CUDA cannot describe GPU ", index));
  }
  gpu.name = name.data();
  gpu.memory_bytes = static_cast<int64_t>(bytes);
  gpu.uuid = absl::BytesToHexString({uuid.data(), uuid.size()});
  for (const size_t at : {20, 16, 12, 8}) gpu.uuid.insert(at, "-");
  gpu.uuid.insert(0, "GPU-");
  return gpu;
}

}  // namespace

std::vector<GpuInfo> FindGpus(const std::string& choose_cpus) {
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES"); visible != nullptr && *visible == '\0') return {};

  static const DriverLibrary cuda("libcuda.so.1");
  const int status = cuda.Status("cuInit", 0U);
  if (!cuda.loaded() || status == kStubLibrary) {
    if (access("/dev/nvidia0", R_OK | W_OK) != 0) return {};
    Refuse(cuda.loaded() ? "this machine has a GPU, but the libcuda.so.1 that was found is the toolkit's stub. Take "
                           "its folder off LD_LIBRARY_PATH"
                         : "this machine has a GPU, but the NVIDIA driver's libcuda.so.1 was not found. Under "
                           "Apptainer, add --nv; otherwise put its folder on LD_LIBRARY_PATH",
           choose_cpus);
  }
  if (status == kNoDevice) return {};
  if (status != 0) Refuse(DescribeFailure(cuda, status), choose_cpus);

  int count = 0;
  if (!cuda.Call("cuDeviceGetCount", &count) || count == 0) return {};
#ifndef REINS_WITH_CUDA
  Refuse("this machine has a GPU, but this Reins was built for CPUs alone. Build it again with nvcc 13 on the PATH",
         choose_cpus);
#endif
  if (int version = 0; cuda.Call("cuDriverGetVersion", &version) && version < kLeastCuda) {
    Refuse(DescribeOldDriver(version), choose_cpus);
  }
  std::vector<GpuInfo> gpus;
  gpus.reserve(count);
  for (int index = 0; index < count; ++index) gpus.push_back(Describe(cuda, index));
  return gpus;
}

void RequireRecent(const GpuInfo& gpu, const std::string& choose_cpus) {
  if (gpu.major >= kLeastMajor) return;
  Refuse(absl::StrFormat("the %s is too old: its compute capability is %d.%d, and Reins needs %d.0 (A100) or later. "
                         "If there is a newer GPU, pick it with CUDA_VISIBLE_DEVICES",
                         gpu.name, gpu.major, gpu.minor, kLeastMajor),
         choose_cpus);
}

std::optional<GpuUse> ReadGpuUse(const std::string& uuid) {
  void* handle = nullptr;
  struct {
    uint64_t total, free, used;
  } memory{};
  if (!Nvml().Call("nvmlDeviceGetHandleByUUID", uuid.c_str(), &handle) ||
      !Nvml().Call("nvmlDeviceGetMemoryInfo", handle, &memory)) {
    return std::nullopt;
  }
  GpuUse use{.memory_bytes = static_cast<int64_t>(memory.total),
             .used_memory_bytes = static_cast<int64_t>(memory.used)};
  struct {
    unsigned gpu, memory;
  } percent{};
  if (Nvml().Call("nvmlDeviceGetUtilizationRates", handle, &percent)) use.utilization = percent.gpu / 100.0;
  return use;
}

}  // namespace reins
