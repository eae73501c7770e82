#pragma once

// Turns a step's line of metrics.jsonl into more metrics, and into text.

#include <cstdint>
#include <string>

#include "base/clock.h"
#include "spec/training.h"

namespace reins {

// NeMo RL's performance/ rates, from the line's counts and timings. As there, token rates count prompts too.
Metrics Throughput(const Metrics& line, int64_t samples, int64_t devices);

// Such as "step 3/20  reward 0.412  length 57  31,250 tokens/s  4.8 s/step  1m 22s left".
std::string ProgressLine(int64_t step, int64_t steps, const Metrics& line, Seconds left);

// Such as "step 10  validation accuracy 54.3%  length 12  256 samples".
std::string ValidationLine(int64_t step, const Metrics& line);

std::string FormatDuration(Seconds time);

}  // namespace reins
