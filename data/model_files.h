#pragma once

#include <array>

namespace reins {

// What a Hugging Face folder may hold besides config.json, tokenizer.json and the weights, and Reins reads.
inline constexpr std::array kOptionalTokenizerFiles{"tokenizer_config.json", "special_tokens_map.json",
                                                    "chat_template.jinja", "chat_template.json"};
inline constexpr const char* kGenerationConfigFile = "generation_config.json";

}  // namespace reins
