#pragma once

#include <memory>

#include "engine/kernels/attention.h"
#include "spec/packing.h"

namespace reins::cuda {

std::unique_ptr<ForestAttention> MakeFlashForestAttention(const Forest& forest, const ModelShape& shape,
                                                          at::Device device);
std::unique_ptr<PagedAttention> MakeFusedPagedAttention(const ModelShape& shape, int64_t rows, int64_t pages,
                                                        at::Device device);

}  // namespace reins::cuda
