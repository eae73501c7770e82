#pragma once

#include <filesystem>
#include <optional>

#include "engine/tensor.h"
#include "spec/parameters.h"

namespace reins {

// Fills a flat buffer from a folder of safetensors. A tensor that is missing, of another shape or unaccounted for
// throws InputError.
void LoadTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const Tensor& flat);

// The same for a Hugging Face model, as a new flat buffer. A scalar head that it lacks is drawn from `key`, and so is
// everything if there is no folder.
Tensor LoadModel(const std::optional<std::filesystem::path>& folder, const ParameterTable& table,
                 const at::TensorOptions& options, uint64_t key);

// Writes a flat float32 buffer as safetensors, into a folder that it makes if need be.
void SaveTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const Tensor& flat);

}  // namespace reins
