#pragma once

#include <array>

namespace reins {

// What a Hugging Face folder may hold besides config.json, tokenizer.json and the weights, and Reins reads.
inline constexpr std::array kOptionalTokenizerFiles{"tokenizer_config.json", "special_tokens_map.json",
                                                    "chat_template.jinja", "chat_template.json"};
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// Follows the name of a folder or repository.
inline constexpr const char* kNotATransformersModel =
    "has no config.json, so it is not a Transformers model. In place of a GGUF file or a PEFT adapter, name the model "
    "that it was made from";

// In a role's saved state: "bfloat16" or "float32", whichever the worker computed in. Its tensors are float32 either
// way.
inline constexpr const char* kPrecisionFile = "precision.txt";

}  // namespace reins
