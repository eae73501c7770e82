#include "algorithms/rollouts/dialogue.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "algorithms/rollouts/batch_columns.h"
#include "base/error.h"

namespace reins {
namespace {

template <typename Value>
void Extend(std::vector<Value>& values, std::vector<Value> more) {
  if (values.empty()) {
    values = std::move(more);
  } else {
    values.insert(values.end(), std::make_move_iterator(more.begin()), std::make_move_iterator(more.end()));
  }
}

}  // namespace

void Dialogue::Hear(Response response) {
  if (reply_.turns++ == 0) {
    weight_version_ = response.weight_version;
    reply_.first_turn_tokens = std::ssize(response.tokens);
  }
  reply_.generated_tokens += std::ssize(response.tokens);
  reply_.stop_reason = response.stop_reason;
  reply_.truncated |= response.stop_reason == StopReason::kLength;
  if (topic_->environment != nullptr) {
    reply_.messages.push_back({"assistant", job_->model.tokenizer->Decode(response.tokens, SpecialTokens::kSkip)});
    reply_.text += reply_.messages.back().content;
  }
  Extend(tokens_, std::move(response.tokens));
  Extend(log_probs_, std::move(response.log_probs));
}

Conversation Dialogue::Question(uint64_t id) const {
  Conversation conversation{.id = id,
                            .turn = reply_.turns - 1,
                            .messages = topic_->messages,
                            .prompt_messages = topic_->messages.size(),
                            .ground_truth = topic_->prompt.row->ground_truth,
                            .row = topic_->row,
                            .state = state_};
  Extend(conversation.messages, reply_.messages);
  if (topic_->environment->WantsTokens()) conversation.token_ids = tokens_;
  return conversation;
}

bool Dialogue::MayGoOn() const {
  return topic_->converses && reply_.turns < job_->config.rollout.max_rollout_turns && Room() > 0;
}

std::optional<NextTurn> Dialogue::Answer(Feedback feedback) {
  if (feedback.failure) return Fail(std::move(*feedback.failure));
  Feedback& total = reply_.feedback;
  bool finite = std::isfinite(total.reward += feedback.reward);
  for (const auto& [name, part] : feedback.reward_parts) finite &= std::isfinite(total.reward_parts[name] += part);
  if (!finite) return Fail("the rewards of its turns add up to more than a 32-bit float holds");
  if (feedback.extracted_answer) total.extracted_answer = std::move(feedback.extracted_answer);
  if (feedback.terminated) return End(Ending::kTerminated);
  if (!MayGoOn()) {
    return End(topic_->converses && reply_.turns < job_->config.rollout.max_rollout_turns ? Ending::kLengthLimit
                                                                                          : Ending::kTurnLimit);
  }

  Tokens observed;
  try {
    observed = Encode(feedback.observation);
  } catch (const InputError& error) {
    return Fail(std::string("its observation cannot be shown to the model: ") + error.what());
  }
  if (std::ssize(observed) >= Room()) return End(Ending::kLengthLimit);
  observations_.emplace_back(length(), observed.size());
  Extend(tokens_, observed);
  log_probs_.resize(tokens_.size());
  Extend(reply_.messages, std::move(feedback.observation.messages));
  if (feedback.state) state_ = std::move(feedback.state);
  if (feedback.stop_strings) stop_strings_ = std::move(feedback.stop_strings);
  return NextTurn{
      .observation = std::move(observed),
      .max_new_tokens = static_cast<int32_t>(std::min(job_->config.policy.generation.max_new_tokens, Room())),
      .stop_strings = stop_strings_.value_or(topic_->stop_strings)};
}

void Dialogue::AddTo(Rollout& rollout) && {
  Batch& batch = rollout.batch;
  const auto set = [&](const std::string& name, float value) {
    std::vector<float>& column = batch.per_sample[name];
    column.resize(batch.samples.size());
    column.push_back(value);
  };
  set(column::kReward, reply_.feedback.reward);
  for (const auto& [name, part] : reply_.feedback.reward_parts) set(name, part);
  set(column::kSampleMask, reply_.turns > 0 && !reply_.Failed() ? 1 : 0);
  if (reply_.Failed()) set(column::kFailed, 1);

  std::vector<float>& mask = batch.per_token[column::kTokenMask];
  const auto own_mask = mask.insert(mask.end(), tokens_.size(), 1);
  for (const auto& [start, tokens] : observations_) std::fill_n(own_mask + start, tokens, 0);
  std::vector<float>& log_probs = batch.per_token[column::kGenerationLogProb];
  log_probs.insert(log_probs.end(), log_probs_.begin(), log_probs_.end());
  log_probs_ = std::vector<float>();
  batch.samples.push_back({static_cast<int32_t>(batch.prompts.size() - 1), std::move(tokens_)});
  rollout.replies.push_back(std::move(reply_));
}

int64_t Dialogue::Room() const {
  return job_->config.policy.generation.max_model_len - std::ssize(topic_->prompt.tokens) - length();
}

Tokens Dialogue::Encode(const Observation& observation) const {
  if (observation.raw) {
    std::string text;
    for (const ChatMessage& message : observation.messages) text += message.content;
    return job_->model.tokenizer->Encode(text);
  }
  Json observed = Json::array();
  for (const ChatMessage& message : observation.messages) {
    observed.push_back({{"role", message.role}, {"content", message.content}});
  }
  return topic_->source->NextTurn(topic_->prompt, MessageLog(topic_->prompt, reply_.messages), tokens_.back(),
                                  observed);
}

std::nullopt_t Dialogue::End(Ending ending) {
  reply_.ending = ending;
  reply_.truncated |= ending == Ending::kLengthLimit;
  state_.reset();
  return std::nullopt;
}

std::nullopt_t Dialogue::Fail(std::string cause) {
  reply_.feedback = {.failure = std::move(cause)};
  return End(Ending::kFailure);
}

}  // namespace reins
