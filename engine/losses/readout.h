#pragma once

#include <functional>

#include "engine/kernels/kernels.h"
#include "engine/parallel/group.h"
#include "spec/settings.h"

namespace reins {

// The head's output for some scored tokens.
struct LogitChunk {
  const Kernels& kernels;
  at::ScalarType compute;
  Tensor logits;   // float32 [tokens, outputs].
  Tensor targets;  // int32 [tokens].
  Tensor teacher;  // TopLogitsReadout's outputs, transposed. Undefined without a teacher.
};

// The few numbers a token that a loss needs of its logits.
struct Reading {
  // The rows of `outputs`. A readout with one row has only the first.
  static constexpr int64_t kScore = 0;        // A log-prob after temperature, top-k and top-p; or a value.
  static constexpr int64_t kUntruncated = 1;  // The log-prob after temperature alone.
  static constexpr int64_t kDivergence = 1;   // From the teacher.

  Tensor outputs;                                           // float32 [rows, tokens].
  std::function<Tensor(const Tensor& d_outputs)> backward;  // Gives the logits' gradient, in the compute type.
};

struct Readout {
  int64_t rows;
  std::function<Reading(const LogitChunk&)> read;
  // If set, the same from logits of which each rank has a slice, starting at `first_token`, with no need to join them.
  std::function<Reading(const LogitChunk&, const Group& tensor, int64_t first_token)> read_slice;
  // Set if both outputs are just the log-prob at this temperature, which may then be found with no logits.
  std::optional<float> inverse_temperature;
  bool large = false;  // A batch's outputs are kept in host memory.
};

Readout LogProbReadout(const Sampling& sampling, at::Device device);
Readout ValueReadout();
// The k highest logits, and then their ids. It has no backward.
Readout TopLogitsReadout(int64_t k);
Readout DivergenceReadout(const DistillationLossSettings& settings, double temperature, double teacher_temperature);

}  // namespace reins
