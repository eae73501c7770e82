#pragma once

#include <span>
#include <string_view>

namespace reins::monitor {

struct Asset {
  std::string_view name;
  std::string_view text;
};

// The files of controller/monitor/page/, which embed.cmake compiles in.
std::span<const Asset> Assets();

// Null if there is none of that name.
inline const Asset* FindAsset(std::string_view name) {
  for (const Asset& asset : Assets()) {
    if (asset.name == name) return &asset;
  }
  return nullptr;
}

}  // namespace reins::monitor
