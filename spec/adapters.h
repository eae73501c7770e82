#pragma once

#include <string>
#include <string_view>

#include "spec/parameters.h"
#include "spec/settings.h"

namespace reins {

// A module is named as in Hugging Face models: "model.layers.0.self_attn.q_proj", or "lm_head". A pattern matches the
// whole name or its last part, with * for any text. Megatron's linear_qkv, linear_proj, linear_fc1 and linear_fc2 stand
// for the projections that they join.
bool AdaptsModule(const LoraSettings& lora, std::string_view module);

inline constexpr const char* kLoraA = ".lora_A.weight";  // After the module's name: [rank, inputs].
inline constexpr const char* kLoraB = ".lora_B.weight";  // [outputs, rank]. The weight gains alpha / rank times B A.

// What the optimizer holds and a checkpoint saves. Without LoRA, that is the start of the model's ParameterTable: all
// but a frozen vision tower. With LoRA, it is both matrices of each adapted module, and a scalar head if the model has
// one; it throws InputError if no module is adapted.
ParameterLayout TrainedLayout(const ModelShape& shape, const TrainingSettings& training, const Slicing& slicing = {});

}  // namespace reins
