#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace reins {

inline constexpr int kMaxDevicesPerNode = 256;

// What a node offers.
class Devices {
 public:
  // The first `count` GPUs that CUDA shows this process, or all of them. Throws InputError if there are too few.
  static Devices Gpus(std::optional<int> count);
  // `count` worker processes, which share the cores.
  static Devices Cpus(int count);
  // For a job that has this process's devices to itself, and picks among them as its config says.
  static Devices Unexamined(proto::DeviceKind kind, int count);

  // Sets the kind and the devices, with their use just now.
  void Describe(proto::Node& node) const;
  // NAME=VALUE, to confine a job to these devices.
  std::vector<std::string> Confinement(const std::vector<int>& devices) const;
  // Each worker's share of the cores, if it should not take them all.
  std::optional<int> ThreadsPerWorker() const;

 private:
  proto::Node node_;
  std::optional<std::vector<std::string>> cuda_names_;  // For CUDA_VISIBLE_DEVICES.
};

}  // namespace reins
