#include "environments/math/multi_reward_environment.h"

#include <absl/strings/ascii.h>

#include <algorithm>

#include "environments/math/math_environment.h"
#include "environments/math/trim.h"

namespace reins {
namespace {

constexpr std::string_view kOpening = "<answer>";
constexpr std::string_view kClosing = "</answer>";

// Missing tags cost the format reward alone, so that each part measures one thing.
std::string_view TaggedAnswer(std::string_view reply) {
  if (const size_t at = reply.rfind(kOpening); at != std::string_view::npos) reply.remove_prefix(at + kOpening.size());
  return Trim(reply.substr(0, reply.find(kClosing)));
}

bool ThinksThenAnswers(std::string_view reply) {
  if (reply.ends_with('\n')) reply.remove_suffix(1);
  const size_t opening = reply.find(kOpening);
  return reply.starts_with("<think>") && reply.substr(0, opening).ends_with("</think>\n") &&
         opening != std::string_view::npos && opening == reply.rfind(kOpening) && reply.ends_with(kClosing) &&
         reply.find(kClosing) == reply.rfind(kClosing);
}

Feedback Grade(const Conversation& conversation) {
  const std::string reply = AssistantText(conversation);
  const std::string_view answer = TaggedAnswer(reply);
  const bool correct = answer == Trim(conversation.metadata.ground_truth);
  const bool integer = !answer.empty() && std::ranges::all_of(answer, absl::ascii_isdigit);

  Feedback feedback = Verdict(correct, std::string(answer));
  feedback.reward_parts = {
      {kCorrectnessPart, correct}, {kIntegerPart, integer}, {kFormatPart, ThinksThenAnswers(reply)}};
  feedback.reward = 0;
  for (const auto& [name, part] : feedback.reward_parts) feedback.reward += part;
  return feedback;
}

}  // namespace

std::vector<Feedback> MultiRewardEnvironment::Step(std::span<const Conversation> conversations) const {
  std::vector<Feedback> feedback(conversations.size());
  std::ranges::transform(conversations, feedback.begin(), Grade);
  return feedback;
}

}  // namespace reins
