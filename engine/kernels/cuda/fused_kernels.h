#pragma once

#include "engine/kernels/kernels.h"

namespace reins {

// For bfloat16 on a GPU of compute capability 8.0 or later.
const Kernels& FusedKernels();

}  // namespace reins
