#pragma once

// NeMo RL's checks on logged metrics, which are Python expressions. Nothing is executed: docs/reference/metrics.md
// lists all that a check can do.

#include <optional>
#include <string>
#include <string_view>

#include "algorithms/checks/history.h"
#include "algorithms/checks/value.h"

namespace reins::checks {

struct Verdict {
  bool passed = false;
  std::optional<std::string> value;  // Left of the first <, > or ==; of the whole check if it has none.
  std::string message;               // Why it failed.
};

// A check that is malformed, or cannot be worked out, fails with that as its message.
Verdict RunCheck(std::string_view check, const History& data, Budget budget = Budget());

}  // namespace reins::checks
