#pragma once

// Which waiting jobs start, and where. It touches no file and no clock.

#include <cstdint>
#include <map>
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
  int32_t nodes = 1;
  int32_t devices_per_node = 1;
  std::string avoided_node;  // Taken only if no other will do.
};

struct OpenNode {
  std::string name;
  proto::DeviceKind kind = proto::CUDA;
  int32_t devices = 0;
  std::vector<int32_t> free;
};

struct Placements {
  std::map<uint64_t, std::vector<proto::Share>> starts;
  std::vector<std::string> reasons;                  // For people. Many jobs share each.
  std::vector<std::pair<uint64_t, size_t>> waiting;  // Every other job, and the index of its reason.
};

class Queue {
 public:
  // A job starts with all its devices or none. One that must wait reserves the nodes that are nearest to being free, so
  // that those behind it can take only the rest. One that is too large for the cluster reserves nothing.
  Placements Place(std::vector<WaitingJob> jobs, const std::vector<OpenNode>& nodes);

 private:
  uint64_t oldest_ = 0;
  int overtakes_ = 0;
};

}  // namespace reins
