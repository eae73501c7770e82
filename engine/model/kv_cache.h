#pragma once

#include "engine/model/arena.h"
#include "spec/model_shape.h"

namespace reins {

// One allocation whose address never changes, because graphs hold it. It also holds training's activations: in place
// of the pages while no sequence is cached, or past them if the plan says so.
class KvCache {
 public:
  KvCache(const ModelShape& shape, const MemoryPlan& plan, const at::TensorOptions& compute) {
    const Tensor bytes = at::empty({plan.cache_bytes}, compute.dtype(at::kByte));
    pages_ = bytes.slice(0, 0, plan.activations_at > 0 ? plan.activations_at : plan.cache_bytes)
                 .view(compute.dtype().toScalarType())
                 .view({shape.layers, -1, 2, shape.kv_heads, kPageTokens, shape.head_dim});
    activations_ = bytes.slice(0, plan.activations_at);
  }

  // [pages, keys then values, kv_heads, kPageTokens, head_dim]. What no token has written may be any bits.
  Tensor Pages(int64_t layer) const { return pages_[layer]; }

  Arena Lend() const { return Arena(activations_); }

 private:
  Tensor pages_;
  Tensor activations_;
};

}  // namespace reins
