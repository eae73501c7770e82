#pragma once

#include "engine/losses/readout.h"
#include "engine/model/decoder.h"

namespace reins {

// Takes hidden states [tokens, width] through the model's head and a readout, with the work split over the replica.
// Every rank gives the same tensors and gets the same result, whose backward gives the hidden states' gradient.
// `teacher` is as in LogitChunk.
Reading ReadHead(const Decoder& decoder, const Readout& readout, const Tensor& hidden, const Tensor& targets,
                 const Tensor& teacher, DropoutKey dropout, bool for_backward);

}  // namespace reins
