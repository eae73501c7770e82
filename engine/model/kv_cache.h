#pragma once

#include "engine/model/arena.h"
#include "spec/model_shape.h"

namespace reins {

// One allocation whose address never changes, because graphs hold it. While no sequence is cached, it holds training's
// activations instead.
class KvCache {
 public:
  KvCache(const ModelShape& shape, int64_t bytes, const at::TensorOptions& compute)
      : bytes_(at::empty({bytes}, compute.dtype(at::kByte))),
        pages_(bytes_.view(compute.dtype().toScalarType())
                   .view({shape.layers, -1, 2, shape.kv_heads, kPageTokens, shape.head_dim})) {}

  // [pages, keys then values, kv_heads, kPageTokens, head_dim]. What no token has written may be any bits.
  Tensor Pages(int64_t layer) const { return pages_[layer]; }

  Arena Lend() const { return Arena(bytes_); }

 private:
  Tensor bytes_;
  Tensor pages_;
};

}  // namespace reins
