#pragma once

#include <filesystem>
#include <functional>

#include "data/model.h"

namespace reins {

// Makes `folder` a Hugging Face model that appears whole or not at all. `write_weights` puts safetensors into the
// private folder that it is given. Beside them go the config, with the dtype of those tensors, the generation config,
// the tokenizer, and the chat template that the job used.
void ExportModel(const Model& model, const std::filesystem::path& folder,
                 const std::function<void(const std::filesystem::path&)>& write_weights);

}  // namespace reins
