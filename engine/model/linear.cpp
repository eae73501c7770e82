#include "engine/model/linear.h"

#include "base/random.h"
#include "engine/kernels/product.h"
#include "spec/adapters.h"

namespace reins {

Linear::Linear(const Projection& projection, const ModelWeights& weights, const Kernels& kernels, Group tensor)
    : kernels_(kernels),
      weight_(weights.base[projection.weight]),
      bias_(weights.base[projection.bias]),
      split_(projection.split),
      tensor_(std::move(tensor)) {
  if (!weights.adapters) return;
  const Adapters& adapters = *weights.adapters;
  // A scalar head is no module to adapt: it is trained whole.
  if (projection.modules.empty()) weight_ = adapters.Find(kScalarHead);
  scale_ = adapters.settings.alpha / static_cast<double>(adapters.settings.rank);
  dropout_ = adapters.settings.dropout;
  dropout_side_ = adapters.settings.dropout_before ? Side::kInput : Side::kOutput;
  int64_t first_output = 0;
  for (const auto& [module, outputs] : projection.modules) {
    if (const Parameter a = adapters.Find(module + kLoraA)) {
      const int64_t first_dropped = dropout_side_ == Side::kInput
                                        ? adapters.layout.by_name.at(module + kLoraA).first_column
                                        : adapters.layout.by_name.at(module + kLoraB).first_row;
      adapters_.push_back({first_output, first_dropped, a, adapters.Find(module + kLoraB)});
    }
    first_output += outputs.own;
  }
}

Tensor Linear::Forward(const Tensor& x, DropoutKey dropout, const Tensor& into) const {
  Tensor y = into;
  // Over a sum of ranks, a bias is added once.
  if (bias_ && (split_ != Projection::Split::kInputs || tensor_.rank() == 0)) {
    if (!y.defined()) y = x.new_empty({x.size(0), Outputs()});
    SetToProduct(y, x, weight_.value.t(), bias_.value);
  } else {
    y = kernels_.Project(x, weight_.value, into);
  }
  for (const Adapter& adapter : adapters_) {
    const Tensor low = Product(Dropped(x, Side::kInput, adapter, dropout), adapter.a.value.t());
    AddDropped(adapter.Share(y), low, adapter.b.value.t(), Side::kOutput, adapter, dropout);
  }
  if (split_ == Projection::Split::kInputs) tensor_.Sum(y);
  return y;
}

Tensor Linear::Gated(const Tensor& x, DropoutKey dropout, const Tensor& gate_up) const {
  if (adapters_.empty()) return kernels_.ProjectAndGate(x, weight_.value, gate_up);
  Tensor gated = x.new_empty({x.size(0), Outputs() / 2});
  kernels_.SwiGlu(Forward(x, dropout, gate_up), gated);
  return gated;
}

void Linear::GatedBackward(const Tensor& gate_up, const Tensor& d_y, DropoutKey dropout) const {
  if (adapters_.empty()) {
    AccumulateGradient(kernels_.GateBackward(d_y, weight_.value, gate_up), d_y, dropout);
    return;
  }
  const Tensor gated = InputGradient(d_y, dropout);
  kernels_.SwiGluBackward(gate_up, gated);
  AccumulateGradient(gated, d_y, dropout);
}

std::optional<TargetLogProbs> Linear::LogProbs(const Tensor& x, const LogProbRequest& request) const {
  if (!adapters_.empty() || !tensor_.alone()) return std::nullopt;
  return kernels_.ProjectToLogProbs(x, weight_.value, request);
}

Tensor Linear::InputGradient(const Tensor& d_y, DropoutKey dropout) const {
  Tensor d_x = Product(d_y, weight_.value);
  for (const Adapter& adapter : adapters_) {
    const Tensor d_low = Product(Dropped(adapter.Share(d_y), Side::kOutput, adapter, dropout), adapter.b.value);
    AddDropped(d_x, d_low, adapter.a.value, Side::kInput, adapter, dropout);
  }
  if (split_ == Projection::Split::kOutputs) tensor_.Sum(d_x);
  return d_x;
}

void Linear::AccumulateGradient(const Tensor& x, const Tensor& d_y, DropoutKey dropout) const {
  if (weight_.Trained()) AddProduct(weight_.gradient, d_y.t(), x);
  if (bias_.Trained()) bias_.gradient.add_(d_y.sum(0, /*keepdim=*/false, at::kFloat));
  for (const Adapter& adapter : adapters_) {
    const Tensor input = Dropped(x, Side::kInput, adapter, dropout);
    const Tensor d_output = Dropped(adapter.Share(d_y), Side::kOutput, adapter, dropout);
    AddProduct(adapter.b.gradient, d_output.t(), Product(input, adapter.a.value.t()), scale_);
    AddProduct(adapter.a.gradient, Product(d_output, adapter.b.value).t(), input, scale_);
  }
}

Tensor Linear::Backward(const Tensor& x, const Tensor& d_y, DropoutKey dropout) const {
  AccumulateGradient(x, d_y, dropout);
  return InputGradient(d_y, dropout);
}

Tensor Linear::Dropped(const Tensor& x, Side side, const Adapter& adapter, DropoutKey dropout) const {
  if (!Drops(side, dropout)) return x;
  uint64_t key = SubKey(*dropout, adapter.a.value.storage_offset());
  // Ranks that have the same columns draw the same mask, and those with other columns another.
  if (adapter.first_dropped > 0) key = SubKey(key, adapter.first_dropped);
  const at::Generator generator = KeyedGenerator(x.device(), key);
  const Tensor kept = at::empty(x.sizes(), x.options().dtype(at::kBool)).bernoulli_(1 - dropout_, generator);
  return (x * kept).div_(1 - dropout_);
}

// out += scale * Dropped(a b).
void Linear::AddDropped(const Tensor& out, const Tensor& a, const Tensor& b, Side side, const Adapter& adapter,
                        DropoutKey dropout) const {
  if (Drops(side, dropout)) {
    out.add_(Dropped(Product(a, b), side, adapter, dropout), scale_);
  } else {
    AddProduct(out, a, b, scale_);
  }
}

}  // namespace reins
