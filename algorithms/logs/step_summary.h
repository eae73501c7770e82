#pragma once

// Turns a step's line of metrics.jsonl into more metrics, and into text.

#include <cstdint>
#include <string>

#include "algorithms/job.h"
#include "base/clock.h"
#include "spec/training.h"

namespace reins {

// NeMo RL's performance/ rates, from the line's counts and timings. As there, token rates count prompts too. A
// phase's rate per GPU counts the workers that take part in it.
Metrics Throughput(const Metrics& line, int64_t samples, const JobConfig& config);

// Such as "step 3/20  reward 0.412  length 57  31,250 tokens/s  4.8 s/step  1m 22s left", around Report::summary.
std::string ProgressLine(int64_t step, int64_t steps, const std::string& summary, const Metrics& line, Seconds left);

// Such as "Finished at step 20, after 1m 40s".
std::string EndLine(const JobResult& result, Seconds time);

}  // namespace reins
