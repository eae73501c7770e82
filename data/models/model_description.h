#pragma once

// All of a model but its tensors, as files.

#include <filesystem>

#include "data/models/model.h"

namespace reins {

// In a checkpoint's step folder, beside the roles' states.
inline constexpr const char* kModelDescriptionFolder = "description";

// Makes `folder`, with all that an export needs besides trained tensors: the configs, the tokenizer, the chat template,
// and where LoRA's base weights are. Every checkpoint keeps one, so that it exports after its model has moved or
// changed.
void SaveModelDescription(const Model& model, const std::filesystem::path& folder);
// Gives a model that suits ExportModel.
Model ReadModelDescription(const std::filesystem::path& folder);

// These two write into an existing folder. The tokenizer comes with the chat template and the image settings
// that the job used.
void WriteTokenizer(const Model& model, const std::filesystem::path& folder);
void WriteGenerationConfig(const Model& model, const std::filesystem::path& folder);

// Transformers scores a text at its last token that is not padding, and Reins at its very last, which is often EOS. So
// this gives the tokenizer in `folder` a pad token other than EOS, if it has any such special token. Returns its id.
std::optional<TokenId> SeparatePadFromEos(const Tokenizer& tokenizer, const std::filesystem::path& folder);

}  // namespace reins
