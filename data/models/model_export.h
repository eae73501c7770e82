#pragma once

// Turns trained state into folders that Transformers and PEFT load.

#include <atomic>
#include <filesystem>
#include <optional>
#include <string>

#include "data/models/model.h"
#include "data/models/model_description.h"
#include "data/models/weight_type.h"
#include "spec/training.h"

namespace reins {

struct ExportOptions {
  Role role = Role::kPolicy;        // Or the value model.
  bool adapter = false;             // LoRA's matrices alone, for PEFT, rather than merged into the base weights.
  std::optional<WeightType> type;   // Unless set, the precision that the job computed in; for an adapter, float32.
  std::optional<std::string> base;  // A folder or hub name, if the base of LoRA or of a frozen tower has moved.
  const std::atomic<bool>* stop = nullptr;  // Setting it ends the export with an Error, and leaves nothing.
};

// Throws the InputError that ExportModel would for this `folder`, for a caller that has slow work to do first.
void RequireRoomForExport(const std::filesystem::path& folder);

// Makes `folder`, which must be absent or empty, a Hugging Face model that appears whole or not at all. `state` is a
// folder that TrainingGroup::BeginSave wrote for the role. Beside the weights go the config, the generation config, the
// tokenizer, and the chat template and image settings that the job used. Throws InputError if these do not fit,
// and Error if the disk has no room for them.
void ExportModel(const JobConfig& job, const Model& model, const std::filesystem::path& state,
                 const std::filesystem::path& folder, const ExportOptions& options = {});

}  // namespace reins
