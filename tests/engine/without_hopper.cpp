// Linked ahead of the engine's library, this stands in for Hopper's kernels, so that an H100 runs what other GPUs do.

#include "engine/kernels/cuda/fused_kernels.h"
#include "engine/kernels/hopper/hopper_kernels.h"

const reins::Kernels& reins::HopperKernels() { return FusedKernels(); }
