#include "engine/kernels/kernels.h"

#include "engine/kernels/product.h"

namespace reins {

Tensor Kernels::Project(const Tensor& x, const Tensor& weight, const Tensor& into) const {
  if (!into.defined()) return Product(x, weight.t());
  SetToProduct(into, x, weight.t());
  return into;
}

Tensor Kernels::ProjectAndGate(const Tensor& x, const Tensor& weight, const Tensor& gate_up) const {
  Tensor out = x.new_empty({x.size(0), weight.size(0) / 2});
  SwiGlu(Project(x, weight, gate_up), out);
  return out;
}

Tensor Kernels::GateBackward(const Tensor& d_y, const Tensor& weight, const Tensor& gate_up) const {
  Tensor out = Product(d_y, weight);
  SwiGluBackward(gate_up, out);
  return out;
}

}  // namespace reins
