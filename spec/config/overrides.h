#pragma once

#include <cstdint>
#include <nlohmann/json.hpp>
#include <string>

#include "base/json.h"
#include "spec/config/tree.h"

namespace reins::config {

// An argument in Hydra's override syntax.
struct Override {
  enum class Action : uint8_t {
    kSet,     // a.b=v and ++a.b=v
    kAdd,     // +a.b=v
    kDelete,  // ~a.b and ~a.b=v
  };

  Action action = Action::kSet;
  KeyPath key;
  Json value;  // Interpolations are left as text. Null in a kDelete that names no value.
};

// Throws InputError, quoting the argument.
Override ParseOverride(const std::string& argument);

}  // namespace reins::config
