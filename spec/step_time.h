#pragma once

#include "spec/model_shape.h"
#include "spec/workload.h"

namespace reins {

struct StepSeconds {
  double generation = 0;
  double reference = 0;
  double training = 0;

  double Total() const { return generation + reference + training; }
};

// The least time that an H100 80GB HBM3 could spend on one GRPO step in bfloat16: each phase at the card's measured
// arithmetic and memory rates, with a prompt run once for its group and one token a sequence in each decode step.
StepSeconds StepFloorOnH100(const ModelShape& shape, const Workload& workload, bool with_reference);

}  // namespace reins
