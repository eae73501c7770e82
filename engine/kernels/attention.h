#pragma once

#include "engine/kernels/decode_context.h"
#include "engine/tensor.h"
#include "spec/model_shape.h"

namespace reins {

// The one thing in which training and generation differ.
class Attention {
 public:
  virtual ~Attention() = default;

  // qkv [rows, q + k + v] is already rotated; writes out [rows, q]. `cache` is the layer's pages, if there are any.
  // Returns what Backward needs besides, if there is a Backward.
  virtual Tensor Forward(const Tensor& qkv, const Tensor& cache, const Tensor& out) const = 0;
};

// Each [rows, heads of that kind, head_dim].
struct Qkv {
  Tensor q, k, v;
};

inline Qkv SplitHeads(const Tensor& qkv, const ModelShape& shape) {
  const auto parts =
      qkv.view({qkv.size(0), -1, shape.head_dim}).split_with_sizes({shape.heads, shape.kv_heads, shape.kv_heads}, 1);
  return {parts[0], parts[1], parts[2]};
}

// Over one forest: a trunk attends to itself, and a branch to its trunk and itself.
class ForestAttention : public Attention {
 public:
  // Returns contiguous gradients. `out` and `saved` are Forward's.
  virtual Qkv Backward(const Tensor& qkv, const Tensor& out, const Tensor& saved, const Tensor& d_out) const = 0;
};

// One token a row, over the cache [pages, 2, kv_heads, kPageTokens, head_dim]. Rows past the context's come out 0.
class PagedAttention : public Attention {
 public:
  // Sets the context of the Forward calls queued from now on, replays of captured ones included.
  virtual void Prepare(const DecodeContext& context) = 0;
};

}  // namespace reins
