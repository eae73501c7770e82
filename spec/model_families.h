#pragma once

// The families of decoders that Reins implements.

#include <array>
#include <cstdint>
#include <string_view>

namespace reins {

struct Family {
  std::string_view model_type;
  const char* class_prefix;  // As in LlamaForCausalLM.
  // What transformers assumes for a field that config.json leaves out. 0 means that it follows from other fields.
  int64_t vocab, mlp_width, kv_heads, head_dim, max_positions;
};

inline constexpr auto kFamilies = std::to_array<Family>({
    {"llama", "Llama", 32000, 11008, 0, 0, 2048},
    {"qwen2", "Qwen2", 151936, 22016, 32, 0, 32768},
    {"qwen3", "Qwen3", 151936, 22016, 32, 128, 32768},
});

}  // namespace reins
