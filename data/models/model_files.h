#pragma once

#include <array>

namespace reins {

// What a Hugging Face folder may hold besides config.json, tokenizer.json and the weights, and Reins reads.
inline constexpr std::array kOptionalTokenizerFiles{"tokenizer_config.json", "special_tokens_map.json",
                                                    "chat_template.jinja", "chat_template.json"};
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

// In a role's saved state: "bfloat16" or "float32", whichever the worker computed in. Its tensors are float32 either
// way.
inline constexpr const char* kPrecisionFile = "precision.txt";

}  // namespace reins
