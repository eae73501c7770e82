#include "engine/kernels/product.h"

#include <ATen/core/dispatch/Dispatcher.h>

namespace reins {
namespace {

// libtorch gives float32 products to MKL, which runs at half speed on AMD's processors; oneDNN does not. It compiles
// a kernel for each new shape, though, which only a large product pays back.
bool SuitsOneDnn(const Tensor& a, const Tensor& b) {
  constexpr int64_t kLeastMultiplications = int64_t{1} << 23;
  return a.is_cpu() && a.scalar_type() == at::kFloat && a.numel() * b.size(1) >= kLeastMultiplications;
}

Tensor OneDnnProduct(const Tensor& a, const Tensor& b) {
  static const auto linear = c10::Dispatcher::singleton().findSchemaOrThrow("mkldnn::_linear_pointwise", "");
  std::vector<c10::IValue> stack{a, b.t(), /*bias=*/{}, "none", c10::List<std::optional<at::Scalar>>(), ""};
  linear.callBoxed(stack);
  return stack.front().toTensor();
}

// out = scale * a b + keep * out.
void Accumulate(const Tensor& out, const Tensor& a, const Tensor& b, int keep, double scale) {
  if (out.is_cuda() && a.scalar_type() != out.scalar_type()) {
    at::addmm_outf(out, a, b, out.scalar_type(), keep, scale, Writable(out));
  } else if (a.scalar_type() == out.scalar_type() && !SuitsOneDnn(a, b)) {
    out.addmm_(a, b, keep, scale);
  } else if (keep == 0) {
    out.copy_(Product(a, b));
  } else {
    out.add_(Product(a, b), scale);  // CPUs have no product that widens, so in bfloat16 it is rounded first.
  }
}

}  // namespace

Tensor Product(const Tensor& a, const Tensor& b) { return SuitsOneDnn(a, b) ? OneDnnProduct(a, b) : a.mm(b); }

void SetToProduct(const Tensor& out, const Tensor& a, const Tensor& b, const Tensor& bias) {
  if (!bias.defined()) {
    Accumulate(out, a, b, 0, 1);
  } else if (SuitsOneDnn(a, b)) {
    at::add_outf(OneDnnProduct(a, b), bias, 1, Writable(out));
  } else {
    at::addmm_outf(bias, a, b, 1, 1, Writable(out));
  }
}

void AddProduct(const Tensor& out, const Tensor& a, const Tensor& b, double scale) { Accumulate(out, a, b, 1, scale); }

}  // namespace reins
