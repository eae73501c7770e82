#pragma once

#include "base/arithmetic.h"
#include "base/error.h"
#include "engine/tensor.h"
#include "spec/memory_plan.h"

namespace reins {

// Hands out uninitialised matrices: one after another from borrowed bytes, or, with none, from the allocator.
class Arena {
 public:
  Arena() = default;
  explicit Arena(Tensor bytes) : bytes_(std::move(bytes)) {}

  Tensor Take(int64_t rows, int64_t columns, const at::TensorOptions& options) {
    if (!bytes_.defined()) return at::empty({rows, columns}, options);
    const int64_t begin = RoundUp(used_, kActivationAlignment);
    used_ = begin + (rows * columns * static_cast<int64_t>(options.dtype().itemsize()));
    REINS_CHECK(used_ <= bytes_.numel());
    return bytes_.slice(0, begin, used_).view(options.dtype().toScalarType()).view({rows, columns});
  }

 private:
  Tensor bytes_;
  int64_t used_ = 0;
};

}  // namespace reins
