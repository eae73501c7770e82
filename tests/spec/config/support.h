#pragma once

#include <string>

#include "base/error.h"

namespace reins::testing {

// The message of the InputError that `action` throws.
template <typename Action>
std::string InputErrorOf(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "no error";
}

}  // namespace reins::testing
