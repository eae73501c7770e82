#pragma once

#include <string>

#include "base/error.h"

namespace reins::testing {

// The message of the InputError that `action` throws, or "" if it throws none.
template <typename Action>
std::string Refusal(const Action& action) {
  try {
    action();
  } catch (const InputError& error) {
    return error.what();
  }
  return "";
}

}  // namespace reins::testing
