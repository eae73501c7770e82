#pragma once

#include "environments/environment.h"
#include "spec/config/job_config.h"

namespace reins {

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
