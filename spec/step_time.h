#pragma once

#include "spec/model_shape.h"
#include "spec/settings.h"
#include "spec/workload.h"

namespace reins {

struct StepSeconds {
  double generation = 0;
  double reference = 0;  // Passes without a gradient: also a teacher's, and a critic's first.
  double training = 0;

  double Total() const { return generation + reference + training; }
};

// The least time that an H100 80GB HBM3 could spend on one GRPO step in bfloat16: each phase at the card's measured
// arithmetic and memory rates, with a prompt run once for its group and one token a sequence in each decode step.
StepSeconds StepFloorOnH100(const ModelShape& shape, const Workload& workload, bool with_reference);

// The same for any job, whose models each train on the step's samples `epochs` times. In a job that does not generate,
// the workload's responses are the given ones.
StepSeconds JobFloorOnH100(const JobShapes& shapes, const EngineSettings& settings, const Workload& workload,
                           int64_t epochs);

}  // namespace reins
