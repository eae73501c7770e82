#pragma once

#include <memory>

#include "engine/kernels/kernels.h"
#include "engine/parallel/group.h"

namespace reins {

// Attention over a forest whose rows are dealt out over a group as RowShare deals them. For attention alone, each rank
// trades its rows of all heads for all rows of some heads. So the work is even whatever the forest's shape, and the
// kernels are the usual ones.
std::unique_ptr<ForestAttention> AttendAcross(const Group& context, const Kernels& kernels, const Forest& forest,
                                              const ModelShape& shape, at::Device device);

}  // namespace reins
