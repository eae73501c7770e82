#include "engine/losses/readout.h"

namespace reins {
namespace {

// What the teacher's log-prob outside its top k is taken to be.
constexpr double kOutsideLogProb = -100;

// `teacher` [tokens, k] is normalised over its k tokens; `student` is Kernels::SubsetLogProbs of the same tokens.
Tensor Divergence(const DistillationLossSettings& settings, const Tensor& teacher, const Tensor& student) {
  const Tensor at_top = student.slice(1, 0, -1);
  const Tensor own = settings.zero_outside_topk ? at_top : at_top.log_softmax(1);
  const Tensor forward = (teacher.exp() * (teacher - own)).sum(1);
  Tensor reverse = (own.exp() * (own - teacher)).sum(1);
  if (settings.zero_outside_topk) {
    // The sum over the other tokens is the sum over all, less that over these.
    reverse = reverse + (student.select(1, -1) - kOutsideLogProb) - (own.exp() * (own - kOutsideLogProb)).sum(1);
  }
  return settings.forward_kl_weight * forward + (1 - settings.forward_kl_weight) * reverse;
}

Tensor EmptyGradient(const LogitChunk& chunk) { return at::empty_like(chunk.logits, chunk.compute); }

}  // namespace

Readout LogProbReadout(const Sampling& sampling, at::Device device) {
  const SamplingRow row(sampling);
  const Tensor truncation = sampling.Truncates()
                                ? Upload<float>({row.inverse_temperature, row.top_k, row.top_p}, device).unsqueeze(0)
                                : Tensor();
  const auto read = [row, truncation](const LogitChunk& chunk) {
    TargetedLogits input{chunk.logits, chunk.targets, {}, row.inverse_temperature};
    if (truncation.defined()) input.thresholds = chunk.kernels.Thresholds(chunk.logits, truncation);
    const Tensor log_probs = chunk.kernels.LogProbs(input);
    return Reading{log_probs, [chunk, input, log_probs](const Tensor& d_outputs) {
                     Tensor d_logits = EmptyGradient(chunk);
                     chunk.kernels.LogProbsBackward(input, log_probs, d_outputs.contiguous(), d_logits);
                     return d_logits;
                   }};
  };
  return {2, read};
}

Readout ValueReadout() {
  const auto read = [](const LogitChunk& chunk) {
    return Reading{chunk.logits.t(), [type = chunk.compute](const Tensor& d_outputs) {
                     return d_outputs[Reading::kScore].to(type).unsqueeze(1);
                   }};
  };
  return {1, read};
}

Readout DivergenceReadout(const DistillationLossSettings& settings, double temperature, double teacher_temperature) {
  const auto inverse_temperature = static_cast<float>(1 / temperature);
  const auto read = [=](const LogitChunk& chunk) {
    const auto top = chunk.teacher_logits.topk(std::min(settings.top_k, chunk.logits.size(1)), 1, /*largest=*/true,
                                               /*sorted=*/false);
    const Tensor ids = std::get<1>(top);
    const Tensor student = chunk.kernels.SubsetLogProbs(chunk.logits, inverse_temperature, ids).requires_grad_();
    // In float64, because the terms for tokens outside the top k nearly cancel.
    const Tensor teacher = (std::get<0>(top).to(at::kDouble) / teacher_temperature).log_softmax(1);
    const Tensor divergence = Divergence(settings, teacher, student.to(at::kDouble)).to(at::kFloat);
    const Tensor above_first =
        chunk.logits.gather(1, chunk.targets.to(at::kLong).unsqueeze(1)) - chunk.logits.gather(1, ids.slice(1, 0, 1));
    const Tensor log_prob = student.detach().select(1, 0) + above_first.squeeze(1) * inverse_temperature;

    return Reading{at::stack({log_prob, divergence.detach()}), [=](const Tensor& d_outputs) {
                     divergence.backward(d_outputs[Reading::kDivergence]);
                     Tensor d_logits = EmptyGradient(chunk);
                     chunk.kernels.SubsetLogProbsBackward(chunk.logits, inverse_temperature, ids, student.detach(),
                                                          student.grad().contiguous(), d_logits);
                     return d_logits;
                   }};
  };
  return {2, read};
}

}  // namespace reins
