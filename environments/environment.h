#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"

namespace reins {

struct EnvConfig;  // spec/config/env_config.h

struct ChatMessage {
  std::string role;
  std::string content;  // Text alone: images are left out.
};

// One sample, as far as it has come.
struct Conversation {
  uint64_t id = 0;                    // The same in all its turns, and no other's in this attempt at the job.
  int64_t turn = 0;                   // How many replies came before the one to judge.
  std::vector<ChatMessage> messages;  // The prompt's, then replies and observations. Ends with the reply to judge.
  size_t prompt_messages = 0;
  std::string ground_truth;           // Empty if the row has none.
  std::shared_ptr<const Json> row;    // The columns of its row of data, as an object. Never null.
  std::shared_ptr<const Json> state;  // The last that the environment returned. Null in the first turn.

  // The tokens of all that follows the prompt. Filled only if the environment WantsTokens().
  std::vector<int32_t> token_ids;

  // All the replies, joined.
  std::string AssistantText() const;
};

// What the model reads before its next reply.
struct Observation {
  // Raw text is tokenised as it is and follows the reply directly, as in NeMo RL. Otherwise the chat template writes
  // the messages, and the header of the next reply.
  bool raw = true;
  std::vector<ChatMessage> messages;
};

// An environment's answer to one turn. A sample's reward is the sum over its turns.
struct Feedback {
  float reward = 0;                           // Finite.
  std::map<std::string, float> reward_parts;  // Named components, "reward/<name>". Empty for a plain reward.
  Observation observation;
  bool terminated = true;
  std::optional<std::string> extracted_answer;
  std::optional<std::vector<std::string>> stop_strings;  // For the next turn; nothing keeps those of the last.
  std::shared_ptr<const Json> state;                     // For the next turn; null keeps the old.
  // Set if the environment could not judge, through a fault of its own: a crash, a time-out, a NaN. The rest is then
  // meaningless, and the conversation is over.
  std::optional<std::string> failure;
};

// Any thread may call it. Its destructor returns promptly, drops what is unanswered, and leaves no process behind.
class Environment {
 public:
  using Answer = std::function<void(Feedback)>;

  virtual ~Environment() = default;

  // Returns at once. `answer` is called once, from any thread, within a bounded time, and must be quick. Nothing that a
  // model writes makes either throw.
  virtual void Step(Conversation conversation, Answer answer) = 0;
  // No other Step will come until some are answered. One that judges in batches does so now, on the loop's thread.
  virtual void Flush() {}
  // Told of each conversation that the limit on turns or on length ends, so that it can free what it keeps for it.
  virtual void Abandon(uint64_t /*conversation*/) {}

  // Whether Feedback::terminated can be false.
  virtual bool MayContinue() const { return false; }
  // Those of the first turn, besides the job's.
  virtual std::vector<std::string> StopStrings() const { return {}; }
  // Tool definitions for the chat template, as a JSON array, for rows that have none of their own. May be empty.
  virtual std::string Tools() const { return ""; }
  // Whether it reads Conversation::token_ids, as TRL's length rewards do.
  virtual bool WantsTokens() const { return false; }

  // For start-up: a notice for the user if this environment grades some of these truths poorly.
  virtual std::optional<std::string> ReviewTruths(std::span<const std::string> /*truths*/) const { return {}; }
};

// Judges one turn by computing alone, in bounded time. Immutable.
class Judge {
 public:
  virtual ~Judge() = default;

  virtual Feedback Grade(const Conversation& conversation) const = 0;

  // As Environment has them.
  virtual bool MayContinue() const { return false; }
  virtual std::vector<std::string> StopStrings() const { return {}; }
  virtual std::optional<std::string> ReviewTruths(std::span<const std::string> /*truths*/) const { return {}; }
};

// Runs a judge on all cores.
std::unique_ptr<Environment> RunJudge(std::unique_ptr<const Judge> judge);

// Takes a line for the user, such as what a reward printed. Any thread may call it.
using NoticeSink = std::function<void(const std::string& line)>;

// Starts what the environment needs, and throws InputError if that cannot work. A reward model needs actors, so
// algorithms/ makes that one.
std::unique_ptr<Environment> MakeEnvironment(const EnvConfig& config, NoticeSink notice);

}  // namespace reins
