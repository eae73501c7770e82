#pragma once

#include <optional>

#include "engine/kernels/kernels.h"
#include "spec/parameters.h"
#include "spec/settings.h"

namespace reins {

// A range of a flat buffer, in its shape. Undefined if the buffer is, or the range is empty.
Tensor View(const Tensor& flat, const ParameterRange& range);

// Parameters as flat buffers, laid out by a ParameterLayout.
struct Weights {
  Tensor values;     // In the compute type.
  Tensor gradients;  // float32; undefined if they are frozen.

  Parameter operator[](const ParameterRange& range) const { return {View(values, range), View(gradients, range)}; }
};

struct Adapters {
  const ParameterLayout& layout;
  const LoraSettings& settings;
  Weights weights;

  // Empty if there is none of that name.
  Parameter Find(const std::string& name) const;
};

// All that a decoder computes with.
struct ModelWeights {
  Weights base;
  std::optional<Adapters> adapters;
};

// A generator for `device` whose stream depends on the key alone.
at::Generator KeyedGenerator(at::Device device, uint64_t key);

// These fill a flat buffer, or a head, with a fresh start.
void RandomizeModel(const ParameterTable& table, const Tensor& flat, uint64_t key);
void RandomizeScalarHead(const Tensor& head, uint64_t key);
// A scalar head among them is left at 0.
void InitializeAdapters(const ParameterLayout& layout, LoraInit init, const Tensor& flat, uint64_t key);

}  // namespace reins
