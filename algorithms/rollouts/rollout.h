#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "data/prompt_source.h"
#include "environments/environment.h"
#include "spec/batch.h"
#include "spec/generation.h"

namespace reins {

// Why a sample has no further turn.
enum class Ending : uint8_t { kOverlongPrompt, kTerminated, kTurnLimit, kLengthLimit, kFailure };

// What is known of a sample besides its columns.
struct Reply {
  // What follows the prompt: the model's turns, without special tokens, and the observations that it read.
  std::vector<ChatMessage> messages;
  std::string text;  // Those turns, joined.
  int64_t turns = 0;
  int64_t generated_tokens = 0;
  int64_t first_turn_tokens = 0;
  std::optional<StopReason> stop_reason;  // Of the last turn. Null if the prompt was too long to get one.
  Ending ending = Ending::kOverlongPrompt;
  bool truncated = false;  // A turn was cut off, or there was no room for the next.
  Feedback feedback;       // The rewards of all turns added up, the last extracted answer, and any failure.
  int64_t age = 0;         // As Lead counts it.

  bool Failed() const { return ending == Ending::kFailure; }
};

// Graded samples: a group for each row, in the order asked for, however they arrived. Rows with the same text are
// still separate groups.
struct Rollout {
  std::vector<Prompt> prompts;
  int64_t group_size = 0;
  // Has rewards and their parts, both masks and generation log-probs. Observations are masked, with log-probs of 0.
  // A sample whose environment failed is masked, with reward 0. So are those of an over-long prompt, which are empty,
  // and only the start of that prompt is here.
  Batch batch;
  std::vector<Reply> replies;  // One a sample. Their rewards stay as the environment gave them.

  // Copies those groups of another rollout to the end of this one.
  void Append(const Rollout& other, std::span<const size_t> groups);
};

// The roles and texts of a prompt's messages, without their images.
std::vector<ChatMessage> TextMessages(const Prompt& prompt);

// A JSON array: the prompt's messages, as the chat template was given them, and then these.
Json MessageLog(const Prompt& prompt, std::span<const ChatMessage> later);

}  // namespace reins
