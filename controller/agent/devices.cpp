#include "controller/agent/devices.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>

#include "base/error.h"
#include "base/gpus.h"
#include "base/parallel.h"

namespace reins {
namespace {

constexpr const char* kVisibleDevices = "CUDA_VISIBLE_DEVICES";
constexpr const char* kOfferCpus = "add --cpu";

}  // namespace

Devices Devices::Gpus(std::optional<int> count) {
  const std::vector<GpuInfo> gpus = FindGpus(kOfferCpus);
  const int found = static_cast<int>(gpus.size());
  if (found == 0) throw InputError(absl::StrCat("no GPU was found here; to offer this node's CPUs, ", kOfferCpus));
  if (count > found) throw InputError(absl::StrCat("--devices is ", *count, ", but CUDA finds only ", found));

  Devices devices;
  devices.node_.set_kind(proto::CUDA);
  std::vector<std::string>& names = devices.cuda_names_.emplace();
  if (const char* visible = std::getenv(kVisibleDevices)) names = absl::StrSplit(visible, ',');
  for (int index = 0; index < count.value_or(found); ++index) {
    RequireRecent(gpus[index], kOfferCpus);
    proto::Device& device = *devices.node_.add_devices();
    device.set_name(gpus[index].name);
    device.set_uuid(gpus[index].uuid);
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
    const std::optional<GpuUse> use = device.uuid().empty() ? std::nullopt : ReadGpuUse(device.uuid());
    if (!use) continue;
    device.set_memory_bytes(use->memory_bytes);
    device.set_used_memory_bytes(use->used_memory_bytes);
    if (use->utilization) device.set_utilization(*use->utilization);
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
  if (node_.devices_size() == 1) return std::nullopt;
  return std::max(1, UsableCores() / node_.devices_size());
}

}  // namespace reins
