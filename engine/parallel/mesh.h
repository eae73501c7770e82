#pragma once

#include <map>
#include <utility>

#include "engine/engine.h"
#include "engine/parallel/group.h"
#include "spec/parameters.h"

namespace reins {

// The groups that this rank belongs to under one model's layout. By default, a rank that is alone.
struct Mesh {
  ParallelLayout layout;
  Group tensor;   // Holds the other slices of the weights.
  Group context;  // Holds the same slices, and the other rows of the same forest.
  Group shards;   // Holds the same slices, and the other shards of their optimizer state.
  Group replica;  // Works on the same samples.
  Group all;

  Slicing slicing() const { return Slicing::Of(layout, all.rank()); }
};

// The ranks that work as one. All ask for the same groups in the same order. Layouts share what groups they can.
class Team {
 public:
  Team(Seat seat, int64_t ranks, at::Device device) : seat_(std::move(seat)), ranks_(ranks), device_(device) {}

  Group All() { return GroupOf(ranks_, 1, device_); }
  Mesh MeshOf(const ParallelLayout& layout);
  // For tensors in host memory, whatever the team's device.
  Group HostTensorGroup(const ParallelLayout& layout) { return GroupOf(layout.tensor, 1, at::kCPU); }

 private:
  // `size` ranks that are `stride` apart.
  Group GroupOf(int64_t size, int64_t stride, at::Device device);

  Seat seat_;
  int64_t ranks_;
  at::Device device_;
  std::map<std::string, Group> groups_;
};

}  // namespace reins
