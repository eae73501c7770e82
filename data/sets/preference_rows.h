#pragma once

// Files whose rows have a chosen and a rejected answer. These throw InputError, with the file, line and field.

#include <vector>

#include "data/sets/dataset.h"

namespace reins {

// Each row has text or messages under prompt_key, chosen_key and rejected_key. Where the last two are whole
// conversations, the prompt is the messages that they share.
std::vector<Row> ReadBinaryPreferenceRows(const DatasetConfig& entry, RowUse use);

// Each row has a "context" and two "completions", of which the lower "rank" is chosen.
std::vector<Row> ReadRankedPreferenceRows(const DatasetConfig& entry, RowUse use);

}  // namespace reins
