#pragma once

// Turns trained state into folders that Transformers and PEFT load.

#include <cstdint>
#include <filesystem>
#include <optional>

#include "data/model.h"
#include "spec/training.h"

namespace reins {

// In a checkpoint's step folder, beside the roles' states.
inline constexpr const char* kModelDescriptionFolder = "description";

// Makes `folder`, with all that an export needs besides trained tensors: the configs, the tokenizer, the chat template,
// and where LoRA's base weights are. Every checkpoint keeps one, so that it exports after its model has moved or changed.
void SaveModelDescription(const Model& model, const std::filesystem::path& folder);
// Gives a model that suits ExportModel.
Model ReadModelDescription(const std::filesystem::path& folder);

enum class WeightType : uint8_t { kFloat32, kBfloat16, kFloat16 };

struct ExportOptions {
  Role role = Role::kPolicy;        // Or the value model.
  bool adapter = false;             // LoRA's matrices alone, for PEFT, rather than merged into the base weights.
  std::optional<WeightType> type;   // Unless set, the precision that the job computed in; for an adapter, float32.
  std::optional<std::string> base;  // A folder or hub name, where LoRA's base model is no longer where it was.
};

// Makes `folder`, which must be absent or empty, a Hugging Face model that appears whole or not at all. `state` is a
// folder that TrainingGroup::BeginSave wrote for the role. Beside the weights go the config, the generation config, the
// tokenizer, and the chat template that the job used. Throws InputError if these do not fit together.
void ExportModel(const JobConfig& job, const Model& model, const std::filesystem::path& state,
                 const std::filesystem::path& folder, const ExportOptions& options = {});

}  // namespace reins
