#pragma once

#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"

namespace reins {

struct EnvConfig;  // spec/config/job_config.h

struct ChatMessage {
  std::string role;
  std::string content;
};

// What an environment knows of a sample besides its conversation. Copies are cheap enough to make one a sample.
struct SampleMetadata {
  std::string ground_truth;
  std::shared_ptr<const Json> state;  // Other columns of the row, or the environment's own state. May be null.
};

struct Conversation {
  std::vector<ChatMessage> messages;  // Ends with the reply to judge.
  SampleMetadata metadata;
};

// An environment's answer to one turn.
struct Feedback {
  float reward = 0;
  std::map<std::string, float> reward_parts;  // Named components, "reward/<name>". Empty for a plain reward.
  ChatMessage observation;
  bool terminated = true;
  std::optional<std::string> extracted_answer;
  std::vector<std::string> stop_strings;   // For the next turn.
  std::optional<SampleMetadata> metadata;  // For the next turn; nothing keeps the old.
};

class Environment {
 public:
  virtual ~Environment() = default;

  // One Feedback for each conversation, in order. Nothing that a model writes makes it throw.
  // May be called from several threads at once.
  virtual std::vector<Feedback> Step(std::span<const Conversation> conversations) const = 0;

  // For start-up: a notice for the user if this environment grades some of these truths poorly.
  virtual std::optional<std::string> ReviewTruths(std::span<const std::string> /*truths*/) const { return {}; }
};

std::unique_ptr<Environment> MakeEnvironment(const EnvConfig& config);

}  // namespace reins
