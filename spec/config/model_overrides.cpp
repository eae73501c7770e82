#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <string_view>

#include "base/error.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

// Fields that a config.json may leave out, and an override may therefore add.
constexpr auto kOptionalFields = std::to_array<std::string_view>({
    "attention_bias",
    "attention_dropout",
    "bos_token_id",
    "dtype",
    "eos_token_id",
    "head_dim",
    "hidden_act",
    "initializer_range",
    "layer_types",
    "max_position_embeddings",
    "max_window_layers",
    "mlp_bias",
    "num_key_value_heads",
    "num_labels",
    "original_max_position_embeddings",
    "pad_token_id",
    "partial_rotary_factor",
    "rms_norm_eps",
    "rope_parameters",
    "rope_scaling",
    "rope_theta",
    "sliding_window",
    "tie_word_embeddings",
    "torch_dtype",
    "use_cache",
    "use_sliding_window",
});

// A config.json has two ways to spell its rope settings, and an override must win in either.
void MakeWayForRopeOverrides(Json& config, const Json& overrides) {
  const bool new_scaling = overrides.contains("rope_scaling") || overrides.contains("rope_parameters");
  if (!new_scaling && !overrides.contains("rope_theta")) return;
  for (const char* name : {"rope_parameters", "rope_scaling"}) {
    if (config.contains(name) && config[name].contains("rope_theta")) {
      const Json theta = config[name]["rope_theta"];
      config[name].erase("rope_theta");
      config["rope_theta"] = theta;
    }
    if (new_scaling) config.erase(name);
  }
}

}  // namespace

Json ApplyConfigOverrides(const Json& model_config, const ModelConfig& model) {
  if (!model_config.is_object()) throw InputError("the model's config.json must hold a JSON object");
  const Json overrides = Json::parse(model.hf_config_overrides);
  for (const auto& item : overrides.items()) {
    if (!model_config.contains(item.key()) && std::ranges::count(kOptionalFields, item.key()) == 0) {
      const char* section = model.key == "generation" ? ".vllm_kwargs.hf_overrides." : ".hf_config_overrides.";
      throw ConfigError(model.key + section + item.key(), "the model's config.json has no such field");
    }
  }
  Json config = model_config;
  MakeWayForRopeOverrides(config, overrides);
  config.update(overrides);
  return config;
}

}  // namespace reins
