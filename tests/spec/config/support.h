#pragma once

#include <string>

#include "base/error.h"
#include "spec/config/job_layout.h"

namespace reins::testing {

// Of a job of one worker.
inline EngineSettings AloneSettings(const JobConfig& job) { return TrainerSettings(job, {}); }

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
