#pragma once

#include "engine/kernels/kernels.h"

namespace reins {

// y = x W^T, with W [outputs, inputs]. It adds to its own float32 gradient, inside the product.
class Linear {
 public:
  explicit Linear(Parameter weight) : weight_(std::move(weight)) {}

  int64_t Outputs() const { return weight_.value.size(0); }

  // `y` has the compute type or is float32.
  void Forward(const Tensor& x, const Tensor& y) const;
  Tensor Forward(const Tensor& x) const;

  Tensor InputGradient(const Tensor& d_y) const;
  void AccumulateGradient(const Tensor& x, const Tensor& d_y) const;
  // Both of the above.
  Tensor Backward(const Tensor& x, const Tensor& d_y) const;

 private:
  Parameter weight_;
};

}  // namespace reins
