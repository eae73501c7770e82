#pragma once

#include "engine/kernels/kernels.h"

namespace reins {

// The fused kernels, and those that only a GPU of compute capability 9.0 runs, for the shapes that they suit.
const Kernels& HopperKernels();

}  // namespace reins
