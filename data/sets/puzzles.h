#pragma once

#include <memory>

#include "data/sets/row_table.h"
#include "spec/config/env_config.h"

namespace reins {

// Sliding puzzles, each drawn when it is read. A row's record has the `board`, and its question explains the game.
std::shared_ptr<const RowTable> MakePuzzles(const DatasetConfig& entry, const SlidingPuzzleEnvConfig& game,
                                            RowSource source);

}  // namespace reins
