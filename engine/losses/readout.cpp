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

// A softmax of two levels: over the ranks' slices, by their log-sum-exps, and then within the target's slice. The usual
// kernels do the second level on every rank, with a stand-in where the target is another rank's.
Reading ReadLogProbsOfSlice(const LogitChunk& chunk, float inverse_temperature, const Group& tensor,
                            int64_t first_token) {
  const Tensor shifted = chunk.targets - first_token;
  const Tensor held = (shifted >= 0) & (shifted < chunk.logits.size(1));
  const TargetedLogits input{chunk.logits, shifted * held, {}, inverse_temperature};
  const Tensor target = input.targets.to(at::kLong).unsqueeze(1);
  const Tensor within = chunk.kernels.LogProbs(input);
  const Tensor log_sum = chunk.logits.gather(1, target).squeeze(1) * inverse_temperature - within[0];

  const Tensor all = tensor.Gather(at::stack({log_sum, within[0]}).unsqueeze(0));
  const Tensor of_slices = all.select(1, 0).log_softmax(0);
  const Tensor owner = chunk.targets.to(at::kLong).floor_divide(chunk.logits.size(1)).unsqueeze(0);
  const Tensor log_prob = (of_slices + all.select(1, 1)).gather(0, owner);
  return {log_prob.expand({2, -1}), [=, own = of_slices[tensor.rank()]](const Tensor& d_outputs) {
            const Tensor d = d_outputs.sum(0);
            Tensor d_logits = EmptyGradient(chunk);
            chunk.kernels.LogProbsBackward(input, within, at::stack({d * own.exp(), at::zeros_like(d)}), d_logits);
            const Tensor at_target = d * inverse_temperature * (held.to(at::kFloat) - (own + within[0]).exp());
            return d_logits.scatter_(1, target, at_target.unsqueeze(1).to(chunk.compute));
          }};
}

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
  if (sampling.Truncates()) return {2, read};  // Where to cut depends on the whole row.
  return {2, read,
          [row](const LogitChunk& chunk, const Group& tensor, int64_t first_token) {
            return ReadLogProbsOfSlice(chunk, row.inverse_temperature, tensor, first_token);
          },
          row.inverse_temperature};
}

Readout TopLogitsReadout(int64_t k) {
  const auto read = [k](const LogitChunk& chunk) {
    const auto [logits, ids] = chunk.logits.topk(k, 1, /*largest=*/true, /*sorted=*/false);
    return Reading{at::cat({logits, ids.to(at::kFloat)}, 1).t()};  // Any id is exact in float32.
  };
  return {.rows = 2 * k, .read = read, .large = true};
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
    const auto top = chunk.teacher.chunk(2, 1);
    const Tensor ids = top[1].to(at::kLong).contiguous();
    const Tensor student = chunk.kernels.SubsetLogProbs(chunk.logits, inverse_temperature, ids).requires_grad_();
    // In float64, because the terms for tokens outside the top k nearly cancel.
    const Tensor teacher = (top[0].to(at::kDouble) / teacher_temperature).log_softmax(1);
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
