#include "spec/adapters.h"

#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <fnmatch.h>

#include <algorithm>

#include "base/error.h"

namespace reins {
namespace {

bool Matches(const std::vector<std::string>& patterns, std::string_view module) {
  const std::string megatron = absl::StrReplaceAll(std::string(module), {{"q_proj", "linear_qkv"},
                                                                         {"k_proj", "linear_qkv"},
                                                                         {"v_proj", "linear_qkv"},
                                                                         {"o_proj", "linear_proj"},
                                                                         {"gate_proj", "linear_fc1"},
                                                                         {"up_proj", "linear_fc1"},
                                                                         {"down_proj", "linear_fc2"}});
  return std::ranges::any_of(patterns, [&](const std::string& pattern) {
    return std::ranges::any_of(std::vector{std::string(module), megatron}, [&](const std::string& name) {
      return fnmatch(pattern.c_str(), name.c_str(), 0) == 0 || fnmatch(("*." + pattern).c_str(), name.c_str(), 0) == 0;
    });
  });
}

ParameterLayout AdapterLayout(const ParameterTable& table, const LoraSettings& lora, bool with_tower) {
  ParameterLayout layout(table.slicing);
  const auto adapt = [&](const Projection& projection) {
    const bool partial_gradients = projection.split != Projection::Split::kNone;
    for (const auto& [module, outputs] : projection.modules) {
      if (!AdaptsModule(lora, module)) continue;
      layout.Append({{module + kLoraA, lora.rank}}, projection.inputs, partial_gradients);
      layout.Append({{module + kLoraB, outputs}}, lora.rank, partial_gradients);
    }
  };
  for (const BlockParameters& block : table.blocks) {
    for (const Projection* projection : {&block.qkv, &block.output, &block.gate_up, &block.down}) adapt(*projection);
  }
  adapt(table.head);
  if (table.tower) adapt(table.tower->connector);
  if (table.tower && with_tower) {
    for (const TowerBlockParameters& block : table.tower->blocks) {
      for (const Projection* projection : {&block.qkv, &block.output, &block.up, &block.down}) adapt(*projection);
    }
  }
  if (layout.elements == 0) {
    throw InputError("LoRA's target_modules [" + absl::StrJoin(lora.target_modules, ", ") +
                     "] and exclude_modules leave no module to adapt; name some of q_proj, k_proj, v_proj, o_proj, "
                     "gate_proj, up_proj, down_proj and lm_head");
  }
  if (table.share.scalar_head) layout.Append({{kScalarHead, 1}}, table.share.width, /*partial_gradients=*/false);
  layout.EndBucket(/*matrices=*/true);
  return layout;
}

}  // namespace

bool AdaptsModule(const LoraSettings& lora, std::string_view module) {
  if (Matches(lora.exclude_modules, module)) return false;
  return lora.target_modules.empty() ? module != "lm_head" : Matches(lora.target_modules, module);
}

ParameterLayout TrainedLayout(const ModelShape& shape, const TrainingSettings& training, const Slicing& slicing) {
  ParameterTable table(shape, slicing);
  if (training.lora) return AdapterLayout(table, *training.lora, !training.freeze_vision_tower);
  if (table.tower && training.freeze_vision_tower) table.Truncate(table.tower->begin);
  return table;
}

}  // namespace reins
