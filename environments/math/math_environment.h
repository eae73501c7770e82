#pragma once

#include "environments/environment.h"
#include "spec/config/job_config.h"

namespace reins {

// All that the assistant wrote, joined.
std::string AssistantText(const Conversation& conversation);

// Ends a conversation with a reward of 1 or 0.
Feedback Verdict(bool correct, std::optional<std::string> answer);

// One turn: reward 1 if the answer in the assistant's text matches the ground truth, and otherwise 0.
class MathEnvironment final : public Environment {
 public:
  explicit MathEnvironment(MathVerifier verifier) : verifier_(verifier) {}

  std::vector<Feedback> Step(std::span<const Conversation> conversations) const override;
  std::optional<std::string> ReviewTruths(std::span<const std::string> truths) const override;

 private:
  Feedback Grade(const Conversation& conversation) const;

  MathVerifier verifier_;
};

}  // namespace reins
