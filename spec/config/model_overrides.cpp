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
constexpr auto kOptionalOuterFields = std::to_array<std::string_view>(
    {"bos_token_id", "dtype", "eos_token_id", "pad_token_id", "tie_word_embeddings", "torch_dtype", "use_cache"});
constexpr auto kOptionalTowerFields = std::to_array<std::string_view>(
    {"attention_dropout", "intermediate_size", "layer_norm_eps", "num_attention_heads", "num_hidden_layers"});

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

bool MayAdd(const Json& config, const std::string& field, const std::string& part) {
  if (part == "vision_config") return std::ranges::count(kOptionalTowerFields, field) > 0;
  // Transformers would take a decoder's field beside text_config, and never read it.
  if (config.contains("text_config")) return std::ranges::count(kOptionalOuterFields, field) > 0;
  return std::ranges::count(kOptionalFields, field) > 0;
}

// As in Transformers, an override of a vision-language model's two parts changes only the fields that it names.
void Apply(Json overrides, const std::string& key, const std::string& part, Json& config) {
  for (const char* inner : {"text_config", "vision_config"}) {
    if (!part.empty() || !config.value(inner, Json()).is_object() || !overrides.value(inner, Json()).is_object())
      continue;
    Apply(overrides[inner], key + inner + ".", inner, config[inner]);
    overrides.erase(inner);
  }
  for (const auto& item : overrides.items()) {
    if (config.contains(item.key()) || MayAdd(config, item.key(), part)) continue;
    throw ConfigError(key + item.key(),
                      std::string("the model's config.json has no such field") +
                          (config.contains("text_config") ? "; the decoder's are under text_config" : ""));
  }
  MakeWayForRopeOverrides(config, overrides);
  config.update(overrides);
}

}  // namespace

Json ApplyConfigOverrides(const Json& model_config, const ModelConfig& model) {
  if (!model_config.is_object()) throw InputError("the model's config.json must hold a JSON object");
  const char* section = model.key == "generation" ? ".vllm_kwargs.hf_overrides." : ".hf_config_overrides.";
  Json config = model_config;
  Apply(Json::parse(model.hf_config_overrides), model.key + section, "", config);
  return config;
}

}  // namespace reins
