#pragma once

#include <memory>

#include "engine/kernels/attention.h"
#include "spec/packing.h"

namespace reins {

std::unique_ptr<ForestAttention> MakePlainForestAttention(const Forest& forest, const ModelShape& shape,
                                                          at::Device device);
std::unique_ptr<PagedAttention> MakePlainPagedAttention(const ModelShape& shape, at::Device device);

}  // namespace reins
