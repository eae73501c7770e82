#include "engine/parallel/mesh.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "engine/parallel/backends.h"

namespace reins {

Mesh Team::MeshOf(const ParallelLayout& layout) {
  REINS_CHECK(layout.Ranks() == ranks_);
  return {layout,
          GroupOf(layout.tensor, 1, device_),
          GroupOf(layout.context, layout.tensor, device_),
          GroupOf(layout.TensorGroups(), layout.tensor, device_),
          GroupOf(layout.ReplicaSize(), 1, device_),
          All()};
}

Group Team::GroupOf(int64_t size, int64_t stride, at::Device device) {
  const int64_t place = seat_.rank / stride % size;
  const std::string name = absl::StrCat(seat_.team, "/", device.is_cuda() ? "cuda" : "cpu", "/",
                                        seat_.rank - (place * stride), "+", size, "x", stride);
  if (!groups_.contains(name)) groups_[name] = ConnectGroup(seat_, name, place, size, device);
  return groups_[name];
}

}  // namespace reins
