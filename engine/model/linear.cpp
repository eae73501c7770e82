#include "engine/model/linear.h"

namespace reins {
namespace {

// out = a b + keep * out, where out may be wider than a and b.
void Product(const Tensor& a, const Tensor& b, const Tensor& out, int keep) {
  if (a.scalar_type() == out.scalar_type()) {
    out.addmm_(a, b, keep);
  } else if (out.is_cuda()) {
    at::addmm_outf(out, a, b, out.scalar_type(), keep, 1, Writable(out));
  } else if (keep == 0) {
    out.copy_(a.mm(b));  // CPUs have no such product, and here b is a whole weight: too large to widen.
  } else {
    out.addmm_(a.to(out.dtype()), b.to(out.dtype()), keep);
  }
}

Tensor Product(const Tensor& a, const Tensor& b) {
  Tensor out = at::empty({a.size(0), b.size(1)}, a.options());
  Product(a, b, out, 0);
  return out;
}

}  // namespace

void Linear::Forward(const Tensor& x, const Tensor& y) const { Product(x, weight_.value.t(), y, 0); }

Tensor Linear::Forward(const Tensor& x) const { return Product(x, weight_.value.t()); }

Tensor Linear::InputGradient(const Tensor& d_y) const { return Product(d_y, weight_.value); }

void Linear::AccumulateGradient(const Tensor& x, const Tensor& d_y) const { Product(d_y.t(), x, weight_.gradient, 1); }

Tensor Linear::Backward(const Tensor& x, const Tensor& d_y) const {
  AccumulateGradient(x, d_y);
  return InputGradient(d_y);
}

}  // namespace reins
