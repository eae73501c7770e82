#pragma once

#include <memory>

#include "environments/environment.h"

namespace reins {

// Plays the sliding puzzle on the row's column `board`, an action a turn. Solving it gives 1, and all else 0.
std::unique_ptr<const Judge> MakePuzzleJudge(int64_t max_moves);

}  // namespace reins
