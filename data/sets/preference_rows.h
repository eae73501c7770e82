#pragma once

// Files whose rows have a chosen and a rejected answer. These throw InputError, with the file, line and field.

#include "data/sets/row_reader.h"

namespace reins {

// Each row has text or messages under prompt_key, chosen_key and rejected_key. Where the last two are whole
// conversations, the prompt is the messages that they share.
NewRow ReadBinaryPair(const RowReader& reader);

// Each row has a "context" and two "completions", of which the lower "rank" is chosen.
NewRow ReadRankedPair(const RowReader& reader);

}  // namespace reins
