#pragma once

#include <filesystem>

#include "engine/kernels/kernels.h"
#include "spec/parameters.h"

namespace reins {

// A model's parameters, as flat buffers laid out by a ParameterTable.
struct Weights {
  Tensor values;     // In the compute type.
  Tensor gradients;  // float32; undefined for a frozen model.

  Parameter operator[](const ParameterRange& range) const;
};

// Fill a flat buffer. A tensor that is missing, of another shape or unaccounted for throws InputError.
void LoadWeights(const std::filesystem::path& folder, const ParameterTable& table, const Tensor& flat);
void RandomizeWeights(const ParameterTable& table, const Tensor& flat);

// Writes a flat buffer, in its own type, as a Hugging Face model's safetensors.
void SaveWeights(const std::filesystem::path& folder, const ParameterTable& table, const Tensor& flat);

}  // namespace reins
