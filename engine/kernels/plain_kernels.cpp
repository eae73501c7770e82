#include <limits>

#include "engine/kernels/fixed_order.h"
#include "engine/kernels/kernels.h"
#include "engine/kernels/plain_attention.h"

namespace reins {
namespace {

constexpr float kInfinity = std::numeric_limits<float>::infinity();

Tensor Wide(const Tensor& tensor) { return tensor.to(at::kFloat); }

Tensor InverseRms(const Tensor& x, double epsilon) { return x.square().mean(-1, true).add_(epsilon).rsqrt_(); }

Tensor Centred(const Tensor& x) { return x - x.mean(-1, /*keepdim=*/true); }

Tensor RmsNorm(const Tensor& x, const Tensor& weight, double epsilon) {
  return (x * InverseRms(x, epsilon)).mul_(Wide(weight));
}

Tensor RmsNormBackward(const Tensor& x, const Parameter& weight, double epsilon, const Tensor& d_out) {
  const Tensor inverse_rms = InverseRms(x, epsilon);
  const Tensor unit = x * inverse_rms;
  if (weight.Trained()) weight.gradient.add_((d_out * unit).view({-1, x.size(-1)}).sum(0));
  const Tensor d_unit = d_out * Wide(weight.value);
  return (d_unit - unit * (d_unit * unit).mean(-1, true)).mul_(inverse_rms);
}

// Turns each head of x [rows, heads, head_dim] by its position's angles, forwards (1) or back (-1).
Tensor Turn(const Tensor& x, const Rotation& rotation, int direction) {
  const auto angles = rotation.table.index_select(0, rotation.positions).unsqueeze(1).chunk(2, -1);
  const auto halves = x.chunk(2, -1);
  return at::cat({(halves[0] * angles[0]).addcmul_(halves[1], angles[1], -direction),
                  (halves[1] * angles[0]).addcmul_(halves[0], angles[1], direction)},
                 -1);
}

Qkv Biased(const Tensor& qkv, const Rotation& rotation) {
  return SplitHeads(rotation.bias ? Wide(qkv) + Wide(rotation.bias.value) : Wide(qkv), rotation.shape);
}

Tensor JoinHeads(const Qkv& parts) { return at::cat({parts.q, parts.k, parts.v}, 1).flatten(1); }

Tensor Targets(const TargetedLogits& input) { return input.targets.to(at::kLong).unsqueeze(1); }

// The logits after temperature: those kept, with the rest at -inf, or all.
Tensor Scaled(const TargetedLogits& input, bool only_kept) {
  Tensor scaled = input.inverse_temperature == 1 ? input.logits : input.logits * input.inverse_temperature;
  if (!only_kept) return scaled;
  const Tensor cut = (input.logits < input.thresholds.unsqueeze(1)).scatter_(1, Targets(input), false);
  return scaled.masked_fill(cut, -kInfinity);
}

class Plain final : public Kernels {
 public:
  bool Capturable() const override { return false; }
  void CheckSupports(const ModelShape& /*shape*/) const override {}

  void AddNorm(const Tensor& residual, const Tensor& delta, const Norm& norm, const Tensor& sum,
               const Tensor& normed) const override {
    sum.copy_(residual.defined() ? residual : delta);
    if (residual.defined() && delta.defined()) sum.add_(delta);
    normed.copy_(norm.bias ? RmsNorm(Centred(sum), norm.weight.value, norm.epsilon).add_(norm.bias.value)
                           : RmsNorm(sum, norm.weight.value, norm.epsilon));
  }

  void AddNormBackward(const Tensor& sum, const Norm& norm, const Tensor& d_normed,
                       const Tensor& d_sum) const override {
    if (norm.bias.Trained()) norm.bias.gradient.add_(Wide(d_normed).sum(0));
    const Tensor d_x = RmsNormBackward(norm.bias ? Centred(sum) : sum, norm.weight, norm.epsilon, Wide(d_normed));
    d_sum.add_(norm.bias ? Centred(d_x) : d_x);
    d_normed.copy_(d_sum);
  }

  void Rotate(const Tensor& qkv, const Rotation& rotation, const CacheWrite& cache,
              const Tensor& rotated) const override {
    Qkv x = Biased(qkv, rotation);
    if (rotation.q_norm) {
      x.q = RmsNorm(x.q, rotation.q_norm.value, rotation.shape.norm_epsilon);
      x.k = RmsNorm(x.k, rotation.k_norm.value, rotation.shape.norm_epsilon);
    }
    rotated.copy_(JoinHeads({Turn(x.q, rotation, 1), Turn(x.k, rotation, 1), x.v}));
    if (!cache.pages.defined()) return;

    const Tensor rows = (cache.slots != kNoSlot).nonzero().squeeze(1);
    const Tensor slots = cache.slots.index_select(0, rows).to(at::kLong);
    const Tensor kv = rotated.slice(1, rotation.shape.QueryWidth()).index_select(0, rows);
    cache.pages.permute({0, 3, 1, 2, 4})
        .index_put_({slots.floor_divide(kPageTokens), slots.remainder(kPageTokens)},
                    kv.view({rows.numel(), 2, rotation.shape.kv_heads, rotation.shape.head_dim}));
  }

  void RotateBackward(const Tensor& qkv, const Rotation& rotation, const Qkv& d_rotated) const override {
    Qkv d{Turn(Wide(d_rotated.q), rotation, -1), Turn(Wide(d_rotated.k), rotation, -1), Wide(d_rotated.v)};
    if (rotation.q_norm) {
      const Qkv x = Biased(qkv, rotation);
      d.q = RmsNormBackward(x.q, rotation.q_norm, rotation.shape.norm_epsilon, d.q);
      d.k = RmsNormBackward(x.k, rotation.k_norm, rotation.shape.norm_epsilon, d.k);
    }
    qkv.copy_(JoinHeads(d));
    if (rotation.bias.Trained()) rotation.bias.gradient.add_(qkv.sum(0, false, at::kFloat));
  }

  void SwiGlu(const Tensor& gate_up, const Tensor& out) const override {
    const auto halves = Wide(gate_up).chunk(2, 1);
    at::mul_outf(at::silu(halves[0]), halves[1], Writable(out));
  }

  void SwiGluBackward(const Tensor& gate_up, const Tensor& d_out) const override {
    const auto halves = Wide(gate_up).chunk(2, 1);
    const Tensor activated = at::silu(halves[0]);
    const Tensor d_gate = at::silu_backward(d_out * halves[1], halves[0]);
    const Tensor d_up = d_out * activated;
    at::mul_outf(activated, halves[1], Writable(d_out));
    const auto d_halves = gate_up.chunk(2, 1);
    d_halves[0].copy_(d_gate);
    d_halves[1].copy_(d_up);
  }

  void AddRows(const Tensor& table, const Tensor& indices, const Tensor& rows) const override {
    const FixedOrderOfSums fixed_order;
    table.index_add_(0, indices, rows);
  }

  Tensor Thresholds(const Tensor& logits, const Tensor& sampling) const override {
    const auto settings = sampling.expand({logits.size(0), SamplingRow::kFloats}).chunk(SamplingRow::kFloats, 1);
    const Tensor by_k = (settings[1] > 0) & (settings[1] < logits.size(1));
    const Tensor by_p = settings[2] < 1;
    Tensor thresholds = at::full({logits.size(0), 1}, -kInfinity, logits.options());
    if (by_k.any().item<bool>()) {
      const Tensor k = at::where(by_k, settings[1], 1).to(at::kLong);
      thresholds = std::get<0>(logits.topk(k.max().item<int64_t>(), 1)).gather(1, k - 1).where(by_k, thresholds);
    }
    if (by_p.any().item<bool>()) {
      const Tensor sorted = std::get<0>(logits.sort(1, /*descending=*/true));
      const Tensor mass = (sorted * settings[0]).masked_fill_(sorted < thresholds, -kInfinity).softmax(1);
      const Tensor running = mass.cumsum(1, at::kDouble);
      const Tensor last = at::searchsorted(running, running.slice(1, -1) * settings[2]);
      thresholds = sorted.gather(1, last.clamp_max(logits.size(1) - 1)).where(by_p, thresholds);
    }
    return thresholds.squeeze(1);
  }

  void Sample(const Tensor& logits, const Tensor& sampling, const Tensor& uniforms, const Tensor& tokens,
              const Tensor& log_probs) const override {
    const Tensor thresholds = Thresholds(logits, sampling).unsqueeze(1);
    const Tensor scaled = logits * sampling.narrow(1, 0, 1);
    if (thresholds.isfinite().any().item<bool>()) scaled.masked_fill_(logits < thresholds, -kInfinity);
    const Tensor mass = scaled.softmax(1);
    const Tensor running = mass.cumsum(1, at::kDouble);
    const Tensor drawn = at::searchsorted(running, running.slice(1, -1) * uniforms.unsqueeze(1), false, /*right=*/true)
                             .clamp_max_(logits.size(1) - 1);
    tokens.copy_(drawn.squeeze(1));
    log_probs.copy_(mass.gather(1, drawn).log_().squeeze(1));
  }

  Tensor LogProbs(const TargetedLogits& input) const override {
    const auto among = [&](bool only_kept) {
      return Scaled(input, only_kept).log_softmax(1).gather(1, Targets(input)).squeeze(1);
    };
    const Tensor all = among(false);
    return at::stack({input.thresholds.defined() ? among(true) : all, all});
  }

  void LogProbsBackward(const TargetedLogits& input, const Tensor& /*log_probs*/, const Tensor& d_log_probs,
                        const Tensor& d_logits) const override {
    const Tensor d = (d_log_probs * input.inverse_temperature).unsqueeze(2);
    const Tensor d_both = d[0] + d[1];
    const Tensor result = Scaled(input, false).softmax(1).mul_(input.thresholds.defined() ? -d[1] : -d_both);
    if (input.thresholds.defined()) result.addcmul_(Scaled(input, true).softmax(1), d[0], -1);
    d_logits.copy_(result.scatter_add_(1, Targets(input), d_both));
  }

  Tensor SubsetLogProbs(const Tensor& logits, float inverse_temperature, const Tensor& ids) const override {
    const Tensor all = (logits * inverse_temperature).log_softmax(1);
    return at::cat({all.gather(1, ids), all.exp().mul_(all).sum(1, true)}, 1);
  }

  void SubsetLogProbsBackward(const Tensor& logits, float inverse_temperature, const Tensor& ids, const Tensor& result,
                              const Tensor& d_result, const Tensor& d_logits) const override {
    const Tensor all = (logits * inverse_temperature).log_softmax(1);
    const Tensor d_subset = d_result.slice(1, 0, -1);
    const Tensor per_mass = (all - result.slice(1, -1)).mul_(d_result.slice(1, -1)).sub_(d_subset.sum(1, true));
    d_logits.copy_(per_mass.mul_(all.exp_()).scatter_add_(1, ids, d_subset).mul_(inverse_temperature));
  }

  void AdamW(const AdamWState& state, const AdamWStep& step) const override {
    const auto scalar = [&](double value) { return at::full({}, value, state.master.options()); };
    at::_fused_adamw_({state.master}, {state.gradient}, {state.mean}, {state.variance}, {},
                      {scalar(static_cast<double>(step.number))}, step.learning_rate, step.beta1, step.beta2,
                      step.weight_decay, step.epsilon, /*amsgrad=*/false, /*maximize=*/false,
                      /*grad_scale=*/scalar(1 / step.gradient_scale));
    if (!state.weight.is_alias_of(state.master)) state.weight.copy_(state.master);
  }

  std::unique_ptr<ForestAttention> AttendOver(const Forest& forest, const ModelShape& shape,
                                              at::Device device) const override {
    return MakePlainForestAttention(forest, shape, device);
  }

  std::unique_ptr<PagedAttention> AttendOverCache(const ModelShape& shape, int64_t /*rows*/, int64_t /*pages*/,
                                                  at::Device device) const override {
    return MakePlainPagedAttention(shape, device);
  }
};

}  // namespace

const Kernels& PlainKernels() {
  static const Plain kernels;
  return kernels;
}

}  // namespace reins
