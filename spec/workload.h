#pragma once

#include <cstdint>
#include <vector>

namespace reins {

// The sizes of one synthetic step. Response lengths are log-normal.
struct Workload {
  int64_t prompts = 32;
  int64_t generations = 16;  // Responses to each prompt.
  int64_t prompt_tokens = 128;
  int64_t median = 256;
  double sigma = 0.5;
  int64_t cap = 1024;
};

// Each response's length, group by group: the distribution's quantiles in a fixed scrambled order, so that every
// system under test does the same work. None is above the cap, and otherwise none is below 8.
std::vector<int32_t> ResponseLengths(const Workload& workload);

}  // namespace reins
