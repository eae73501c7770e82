#pragma once

#include <filesystem>
#include <functional>
#include <optional>

#include "engine/model/weights.h"
#include "engine/parallel/group.h"

namespace reins {

// Fills this rank's parts of a flat buffer from a folder of safetensors, of which it reads only the rows that it needs.
// A tensor that is missing, of another shape or unaccounted for throws InputError.
void LoadTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const FlatParts& parts);

// The same for a Hugging Face model. A scalar head that it lacks is drawn from `key`, and so is everything if there is
// no folder.
void LoadModel(const std::optional<std::filesystem::path>& folder, const ParameterTable& table, const FlatParts& parts,
               uint64_t key);
// Loads what `training` leaves as it is: the whole model under LoRA or if nothing is trained, or else a frozen tower.
FlatParts LoadFrozen(const std::optional<std::filesystem::path>& folder, const ParameterTable& table,
                     const std::optional<TrainingSettings>& training, const at::TensorOptions& options, uint64_t key);

// Puts whole float32 tensors together from the parts that the ranks have, each in the host memory of the rank that is
// to write it: `into`, if that is given. Returns what writes this rank's, into a folder that it makes if need be.
std::function<void(const std::filesystem::path& folder)> GatherForSaving(const ParameterLayout& layout,
                                                                         const FlatParts& parts, const Group& ranks,
                                                                         const Tensor& into = {});
// The size of `into`.
int64_t HostFloatsForSaving(const ParameterLayout& layout, const Group& ranks);

}  // namespace reins
