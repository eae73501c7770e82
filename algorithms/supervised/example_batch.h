#pragma once

#include <cstdint>
#include <span>

#include "data/example_source.h"
#include "spec/batch.h"

namespace reins {

// What a loss reads of a transcript. All that comes before can be prompt.
enum class LossReads : uint8_t { kTrainedTokens, kLastToken };

// A sample for each transcript, in order, with both masks. A pair has one prompt, the longest that the loss allows,
// unless its very first tokens differ. An over-long example is masked, and shrinks to two tokens.
Batch PackExamples(std::span<const Example> examples, LossReads reads);

}  // namespace reins
