#pragma once

#include "engine/tensor.h"
#include "spec/model_shape.h"

namespace reins {

// float32 [positions, head_dim] on the CPU: the cosines of each position's angles, then the sines.
Tensor RotationTable(const ModelShape& shape, int64_t positions);

}  // namespace reins
