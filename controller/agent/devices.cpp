#include "controller/agent/devices.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <dlfcn.h>
#include <sched.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace reins {
namespace {

constexpr const char* kCudaLibrary = "libcuda.so.1";
constexpr const char* kVisibleDevices = "CUDA_VISIBLE_DEVICES";

// The driver's libraries are loaded when needed, so that `reins` starts where there are none.
class DriverLibrary {
 public:
  explicit DriverLibrary(const char* file) : handle_(dlopen(file, RTLD_NOW)) {}

  bool loaded() const { return handle_ != nullptr; }

  // Both libraries' functions return 0 for success.
  template <typename... Arguments>
  bool Call(const char* name, Arguments... arguments) const {
    void* function = loaded() ? dlsym(handle_, name) : nullptr;
    return function != nullptr && reinterpret_cast<int (*)(Arguments...)>(function)(arguments...) == 0;
  }

 private:
  void* handle_;
};

// As nvidia-smi and NVML write it.
std::string FormatUuid(const std::array<char, 16>& bytes) {
  std::string text = absl::BytesToHexString({bytes.data(), bytes.size()});
  for (const size_t at : {20, 16, 12, 8}) text.insert(at, "-");
  return "GPU-" + text;
}

void ReadUse(proto::Device& device) {
  static const DriverLibrary nvml("libnvidia-ml.so.1");
  static const bool started = nvml.Call("nvmlInit_v2");
  void* handle = nullptr;
  if (!started || !nvml.Call("nvmlDeviceGetHandleByUUID", device.uuid().c_str(), &handle)) return;
  struct {
    uint64_t total, free, used;
  } memory{};
  if (nvml.Call("nvmlDeviceGetMemoryInfo", handle, &memory)) {
    device.set_memory_bytes(static_cast<int64_t>(memory.total));
    device.set_used_memory_bytes(static_cast<int64_t>(memory.used));
  }
  struct {
    unsigned gpu, memory;
  } percent{};
  if (nvml.Call("nvmlDeviceGetUtilizationRates", handle, &percent)) device.set_utilization(percent.gpu / 100.0);
}

}  // namespace

int Devices::CountGpus() {
  const DriverLibrary cuda(kCudaLibrary);
  int found = 0;
  return cuda.Call("cuInit", 0U) && cuda.Call("cuDeviceGetCount", &found) ? found : 0;
}

Devices Devices::Gpus(std::optional<int> count) {
  const DriverLibrary cuda(kCudaLibrary);
  const int found = CountGpus();
  if (found == 0) {
    throw InputError(absl::StrCat(cuda.loaded() ? "CUDA finds no GPU here" : "this node has no NVIDIA driver",
                                  "; to offer its CPUs, add --cpu"));
  }
  if (count > found) throw InputError(absl::StrCat("--devices is ", *count, ", but CUDA finds only ", found));

  Devices devices;
  devices.node_.set_kind(proto::CUDA);
  std::vector<std::string>& names = devices.cuda_names_.emplace();
  if (const char* visible = std::getenv(kVisibleDevices)) names = absl::StrSplit(visible, ',');
  for (int index = 0; index < count.value_or(found); ++index) {
    int handle = 0;
    std::array<char, 128> name{};
    std::array<char, 16> uuid{};
    if (!cuda.Call("cuDeviceGet", &handle, index) ||
        !cuda.Call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), handle) ||
        !cuda.Call("cuDeviceGetUuid_v2", uuid.data(), handle)) {
      throw Error(absl::StrCat("CUDA cannot describe GPU ", index));
    }
    proto::Device& device = *devices.node_.add_devices();
    device.set_name(name.data());
    device.set_uuid(FormatUuid(uuid));
    if (index == std::ssize(names)) names.push_back(absl::StrCat(index));
  }
  return devices;
}

Devices Devices::SharedGpus(std::optional<int> count) {
  const proto::Node gpus = Gpus(std::nullopt).node_;
  Devices devices = Unexamined(proto::CUDA, count.value_or(gpus.devices_size()));
  devices.shares_gpus_ = true;
  for (int index = 0; index < devices.node_.devices_size(); ++index) {
    devices.node_.mutable_devices(index)->set_name(gpus.devices(index % gpus.devices_size()).name() + " (shared)");
  }
  return devices;
}

Devices Devices::Cpus(int count) {
  Devices devices = Unexamined(proto::CPU, count);
  devices.cuda_names_.emplace();
  return devices;
}

Devices Devices::Unexamined(proto::DeviceKind kind, int count) {
  Devices devices;
  devices.node_.set_kind(kind);
  for (int index = 0; index < count; ++index) devices.node_.add_devices()->set_name(kind == proto::CPU ? "CPU" : "");
  return devices;
}

void Devices::Describe(proto::Node& node) const {
  node.MergeFrom(node_);
  for (proto::Device& device : *node.mutable_devices()) {
    if (!device.uuid().empty()) ReadUse(device);
  }
}

std::vector<std::string> Devices::Confinement(const proto::AttemptLaunch& attempt) const {
  if (!cuda_names_) return {};
  std::vector<std::string> names;
  for (const int device : attempt.job_devices()) {
    if (device < std::ssize(*cuda_names_)) names.push_back((*cuda_names_)[device]);
  }
  return {absl::StrCat(kVisibleDevices, "=", absl::StrJoin(names, ","))};
}

void Devices::Seat(proto::ProcessLaunch& worker) const {
  const proto::AttemptLaunch& attempt = worker.attempt();
  const int device = attempt.devices(worker.rank() - attempt.first_rank());
  const auto& visible = attempt.job_devices();
  worker.set_device(cuda_names_ ? static_cast<int>(std::ranges::find(visible, device) - visible.begin()) : device);
  worker.set_neighbours(cuda_names_ ? visible.size() : node_.devices_size());
}

std::optional<int> Devices::ThreadsPerWorker() const {
  cpu_set_t cores;
  if (node_.devices_size() == 1 || sched_getaffinity(0, sizeof(cores), &cores) != 0) return std::nullopt;
  return std::max(1, CPU_COUNT(&cores) / node_.devices_size());
}

}  // namespace reins
