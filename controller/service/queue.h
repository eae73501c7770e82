#pragma once

// Which waiting jobs start, and where. It touches no file and no clock.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/job.pb.h"

namespace reins {

// After this many starts that pass over the oldest job that the cluster can hold, it goes first. So every job starts in
// the end, and priorities still decide most starts.
inline constexpr int kMostOvertakes = 8;

struct WaitingJob {
  uint64_t id = 0;  // Lower is older.
  int32_t priority = 0;
  bool interrupted = false;  // It was running. It goes ahead of every job that was not.
  proto::DeviceKind kind = proto::CUDA;
  int32_t nodes = 1;  // These two are of its trainers. A job that runs, and wants more generators, has 0 nodes.
  int32_t devices_per_node = 1;
  std::string avoided_node;  // Taken only if no other will do.

  int32_t generators = 0;  // It is given as many as there is room for, in whole groups.
  int32_t least_generators = 0;
  int32_t group_size = 1;
  // These two are of a job that runs.
  int32_t devices_held = 0;
  std::string network;
};

struct OpenNode {
  std::string name;
  proto::DeviceKind kind = proto::CUDA;
  int32_t devices = 0;
  std::vector<int32_t> free;
  std::string network;  // A job's nodes all have the same.
};

struct Placements {
  std::map<uint64_t, std::vector<proto::Share>> starts;
  std::map<uint64_t, std::vector<proto::Generator>> generators;  // Without ranks.
  std::vector<std::string> reasons;                              // For people. Many jobs share each.
  std::vector<std::pair<uint64_t, size_t>> waiting;              // Every other job, and the index of its reason.
};

// Why the job could not start even if all these nodes were free, as in "it needs 2 GPUs, and ...".
std::optional<std::string> Obstacle(const WaitingJob& job, const std::vector<OpenNode>& nodes);

class Queue {
 public:
  // A job starts with all its trainers and its least generators, or nothing. One that must wait reserves the nodes that
  // are nearest to being free, so that those behind it can take only the rest. One that is too large for the cluster
  // reserves nothing.
  Placements Place(std::vector<WaitingJob> jobs, const std::vector<OpenNode>& nodes);

 private:
  uint64_t oldest_ = 0;
  int overtakes_ = 0;
};

}  // namespace reins
