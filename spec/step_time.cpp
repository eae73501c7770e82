#include "spec/step_time.h"

#include <algorithm>
#include <span>

namespace reins {
namespace {

// A sustained bfloat16 matrix product, and a copy within the device.
constexpr double kFlopsPerSecond = 704e12;
constexpr double kBytesPerSecond = 3.04e12;
constexpr double kBytesPerValue = 2;

}  // namespace

StepSeconds StepFloorOnH100(const ModelShape& shape, const Workload& workload, bool with_reference) {
  const auto body =
      static_cast<double>(shape.layers * shape.width * (shape.QkvWidth() + shape.QueryWidth() + (3 * shape.mlp_width)));
  const double weights = body + static_cast<double>(shape.width * (shape.scalar_head ? 1 : shape.vocab));
  const auto flops_per_attended_token = static_cast<double>(4 * shape.layers * shape.QueryWidth());
  const double bytes_per_cached_token = kBytesPerValue * static_cast<double>(2 * shape.layers * shape.KvWidth());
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
