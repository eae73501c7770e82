#pragma once

#ifdef __CUDACC__
#define REINS_ALSO_ON_DEVICE __host__ __device__
#else
#define REINS_ALSO_ON_DEVICE
#endif

namespace reins {

// Tasks that are sorted by length are dealt to the blocks back and forth, which evens out their shares. Kernels take
// their tasks by this, and plans foresee it.
REINS_ALSO_ON_DEVICE inline int TaskOfBlock(int round, unsigned block, unsigned blocks) {
  return static_cast<int>((round * blocks) + (round % 2 == 0 ? block : blocks - 1 - block));
}

}  // namespace reins
