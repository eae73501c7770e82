#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "spec/batch.h"

namespace reins {

struct Sampling {
  float temperature = 1;  // 0 takes the likeliest token.
  float top_p = 1;
  int32_t top_k = 0;  // 0 keeps all.

  bool Truncates() const { return top_k > 0 || top_p < 1; }
};

// Asks for a group: several responses to one prompt.
struct GroupRequest {
  uint64_t id = 0;
  Tokens prompt;
  int32_t responses = 1;
  int32_t max_new_tokens = 1;  // At least 1, and with the prompt at most the job's sequence limit.
  Sampling sampling;
  uint64_t key = 0;  // Response r draws its token t from SubKey(SubKey(key, r), t).
  // Benchmarks only: where each response ends, in place of stop tokens. The scheduler never reads it.
  std::vector<int32_t> synthetic_lengths;
  bool urgent = false;  // Wherever requests wait, it goes ahead of those that are not.
  Images images;
  std::vector<std::string> stop_strings;  // Besides the job's.

  // Each response opens a conversation: it is reported alone, as soon as it ends, and then awaits a NextTurn.
  bool converses = false;
  // These two take a conversation up on another generator. The responses are numbered from `first_response`, and
  // follow `history`, whose tokens count in t and towards the sequence limit.
  int32_t first_response = 0;
  Tokens history;
};

// The answer to a response of a request that converses. The conversation's next response follows the observation.
struct NextTurn {
  uint64_t id = 0;
  int32_t response = 0;
  Tokens observation;
  int32_t max_new_tokens = 0;  // 0 ends the conversation.
  std::vector<std::string> stop_strings;

  bool Ends() const { return max_new_tokens == 0; }
};

enum class StopReason : uint8_t { kStopToken, kStopString, kLength };

struct Response {
  Tokens tokens;                 // With the token that stopped it.
  std::vector<float> log_probs;  // After temperature, top-k and top-p.
  StopReason stop_reason = StopReason::kLength;
  int32_t weight_version = 0;  // Optimizer steps applied to the weights that began it.
};

struct GeneratedGroup {
  uint64_t id = 0;
  std::vector<Response> responses;  // All of them, or one turn of one conversation.
  int32_t first_response = 0;
};

}  // namespace reins
