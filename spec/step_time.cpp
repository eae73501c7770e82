#include "spec/step_time.h"

#include <algorithm>
#include <span>

#include "spec/h100_costs.h"

namespace reins {

using h100::kBytesPerSecond;
using h100::kBytesPerValue;
using h100::kFlopsPerSecond;

StepSeconds StepFloorOnH100(const ModelShape& shape, const Workload& workload, bool with_reference) {
  const double body = h100::BodyWeights(shape);
  const double weights = body + h100::HeadWeights(shape);
  const double flops_per_attended_token = h100::AttentionFlops(shape);
  const double bytes_per_cached_token = h100::CachedBytesPerToken(shape);
  const auto prompt = static_cast<double>(workload.prompt_tokens);
  std::vector<int32_t> lengths = ResponseLengths(workload);

  const double prefill_flops =
      static_cast<double>(workload.prompts) * prompt * ((2 * body) + (flops_per_attended_token * prompt / 2));
  double forward_flops = prefill_flops;
  double cached_tokens_read = 0;
  for (const double length : lengths) {
    forward_flops += length * ((2 * weights) + (flops_per_attended_token * (prompt + (length / 2))));
    cached_tokens_read += length * (length - 1) / 2;
  }
  for (int64_t group = 0; group < workload.prompts; ++group) {
    cached_tokens_read +=
        prompt * std::ranges::max(std::span(lengths).subspan(group * workload.generations, workload.generations));
  }

  double generation =
      (prefill_flops / kFlopsPerSecond) + (cached_tokens_read * bytes_per_cached_token / kBytesPerSecond);
  std::ranges::sort(lengths);
  auto live = static_cast<double>(lengths.size());
  int32_t decoded = 0;
  for (const int32_t length : lengths) {
    // A decode step is bound by reading the weights or by its arithmetic, whichever takes longer.
    generation +=
        (length - decoded) * std::max(kBytesPerValue * weights / kBytesPerSecond, 2 * weights * live / kFlopsPerSecond);
    decoded = length;
    live -= 1;
  }

  const double forward = forward_flops / kFlopsPerSecond;
  return {.generation = generation, .reference = with_reference ? forward : 0, .training = 3 * forward};
}

StepSeconds JobFloorOnH100(const JobShapes& shapes, const EngineSettings& settings, const Workload& workload,
                           int64_t epochs) {
  const auto forward = [&](const ModelShape& shape) {
    return StepFloorOnH100(shape, workload, /*with_reference=*/true).reference;
  };
  // LoRA spares the product that gives a weight's gradient.
  const auto passes = [&](const std::optional<TrainingSettings>& training) {
    return training ? static_cast<double>(epochs * (training->lora ? 2 : 3)) : 0;
  };
  StepSeconds seconds = StepFloorOnH100(shapes.policy, workload, settings.with_reference);
  if (!settings.generates) seconds.generation = 0;
  seconds.training = passes(settings.policy) * forward(shapes.policy);
  if (shapes.teacher) seconds.reference += forward(*shapes.teacher);
  if (shapes.value) {
    seconds.reference += forward(*shapes.value);
    seconds.training += passes(settings.value) * forward(*shapes.value);
  }
  return seconds;
}

}  // namespace reins
