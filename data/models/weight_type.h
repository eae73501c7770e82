#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string_view>

namespace reins {

enum class WeightType : uint8_t { kFloat32, kBfloat16, kFloat16 };

struct WeightFormat {
  WeightType type;
  std::string_view torch_name;
  std::string_view safetensors_name;
  size_t bytes;
};

inline constexpr std::array<WeightFormat, 3> kWeightFormats{{{WeightType::kFloat32, "float32", "F32", 4},
                                                             {WeightType::kBfloat16, "bfloat16", "BF16", 2},
                                                             {WeightType::kFloat16, "float16", "F16", 2}}};

inline const WeightFormat& FormatOf(WeightType type) { return kWeightFormats.at(static_cast<size_t>(type)); }

// By either of its names.
inline std::optional<WeightType> FindWeightType(std::string_view name) {
  for (const WeightFormat& format : kWeightFormats) {
    if (name == format.torch_name || name == format.safetensors_name) return format.type;
  }
  return std::nullopt;
}

}  // namespace reins
