#pragma once

#include <optional>
#include <string>
#include <vector>

#include "proto/agent.pb.h"

namespace reins {

inline constexpr int kMaxDevicesPerNode = 256;

// What a node offers.
class Devices {
 public:
  // The first `count` GPUs that CUDA shows this process, or all of them. Throws InputError if there are too few.
  static Devices Gpus(std::optional<int> count);
  // `count` workers, which take turns over the GPUs, with NCCL between them as if each were on a host of its own.
  static Devices SharedGpus(std::optional<int> count);
  // `count` worker processes, which share the cores.
  static Devices Cpus(int count);
  // For a job that has this process's devices to itself, and picks among them as its config says.
  static Devices Unexamined(proto::DeviceKind kind, int count);

  // Sets the kind and the devices, with their use just now.
  void Describe(proto::Node& node) const;
  // NAME=VALUE, to confine a job to its devices.
  std::vector<std::string> Confinement(const proto::AttemptLaunch& attempt) const;
  // Sets the device and the neighbours of a worker that is so confined.
  void Seat(proto::ProcessLaunch& worker) const;
  bool shares_gpus() const { return shares_gpus_; }
  // Each worker's share of the cores, if it should not take them all.
  std::optional<int> ThreadsPerWorker() const;

 private:
  proto::Node node_;
  std::optional<std::vector<std::string>> cuda_names_;  // For CUDA_VISIBLE_DEVICES.
  bool shares_gpus_ = false;
};

}  // namespace reins
