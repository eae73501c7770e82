#pragma once

#include "engine/kernels/cuda/common.cuh"

namespace reins::cuda {

__device__ inline float Sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }

__device__ inline Eight Gated(const Eight& gate, const Eight& up) {
  Eight out;
  REINS_EACH(i) out[i] = gate[i] * Sigmoid(gate[i]) * up[i];
  return out;
}

// With the output itself, which the backward pass needs and the forward pass did not keep.
struct GatedGradient {
  Eight gate, up, out;
};

__device__ inline GatedGradient GatedBackward(const Eight& gate, const Eight& up, const Eight& d_out) {
  GatedGradient d;
  REINS_EACH(i) {
    const float sigmoid = Sigmoid(gate[i]);
    const float silu = gate[i] * sigmoid;
    d.out[i] = silu * up[i];
    d.up[i] = d_out[i] * silu;
    d.gate[i] = d_out[i] * up[i] * (sigmoid + silu * (1 - sigmoid));
  }
  return d;
}

}  // namespace reins::cuda
