#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/job.h"
#include "algorithms/rollouts/rollout.h"

namespace reins {

// What the samples of a group share.
struct Topic {
  Prompt prompt;
  const PromptSource* source = nullptr;
  Environment* environment = nullptr;  // Null in a benchmark.
  std::vector<ChatMessage> messages;   // These two are the prompt as the environment sees it.
  std::shared_ptr<const Json> row;
  std::vector<std::string> stop_strings;  // Of the first turn.
  bool converses = false;                 // As in GroupRequest.
};

// One sample, as the model and its environment take turns. Ids are only ever added, so the trainer sees the very ones
// that the model wrote and read.
class Dialogue {
 public:
  // The job and the topic must outlive it.
  Dialogue(const PreparedJob& job, const Topic& topic) : job_(&job), topic_(&topic) {}

  // The model's turn.
  void Hear(Response response);
  // What to ask the environment about it.
  Conversation Question(uint64_t id) const;
  // False if a limit makes that turn the last, whatever the environment says.
  bool MayGoOn() const;
  // The environment's turn. Returns what the generator needs for the model's next, less its address, if there is one.
  std::optional<NextTurn> Answer(Feedback feedback);

  const Topic& topic() const { return *topic_; }
  const Reply& reply() const { return reply_; }
  int64_t length() const { return std::ssize(tokens_); }
  int32_t weight_version() const { return weight_version_; }  // Of the first turn.

  // Moves the sample to the rollout's end, under its last prompt.
  void AddTo(Rollout& rollout) &&;

 private:
  int64_t Room() const;
  Tokens Encode(const Observation& observation) const;
  std::nullopt_t End(Ending ending);
  std::nullopt_t Fail(std::string cause);

  const PreparedJob* job_;
  const Topic* topic_;
  Reply reply_;
  Tokens tokens_;
  std::vector<float> log_probs_;
  std::vector<std::pair<int64_t, int64_t>> observations_;  // Where each starts in `tokens_`, and its length.
  std::shared_ptr<const Json> state_;
  std::optional<std::vector<std::string>> stop_strings_;  // Once the environment has changed them.
  int32_t weight_version_ = 0;
};

}  // namespace reins
