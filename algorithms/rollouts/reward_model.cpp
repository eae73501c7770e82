#include "algorithms/rollouts/reward_model.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "base/pulse.h"
#include "data/chat_format.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

// A conversation is written as the `rm` algorithm would write it to train that model.
JobConfig TrainingJobOf(const ModelConfig& model) {
  JobConfig job{.algorithm = Algorithm::kRm};
  static_cast<ModelConfig&>(job.policy) = model;
  return job;
}

std::optional<TokenId> PaddingOf(const Model& model) {
  const Json id = Json::parse(model.config).value("pad_token_id", Json());
  return id.is_number_integer() ? std::optional(id.get<TokenId>()) : std::nullopt;
}

std::string ToJson(std::span<const ChatMessage> messages) {
  Json list = Json::array();
  for (const ChatMessage& message : messages) list.push_back({{"role", message.role}, {"content", message.content}});
  return list.dump();
}

struct Asked {
  Conversation conversation;
  Environment::Answer answer;
  Tokens tokens;
  bool cut = false;
  Feedback feedback;

  std::span<const ChatMessage> BeforeReply() const {
    return std::span(conversation.messages).first(conversation.messages.size() - 1);
  }
};

size_t CommonLength(const Tokens& a, const Tokens& b) { return std::ranges::mismatch(a, b).in1 - a.begin(); }

bool SharePrompt(const Asked& a, const Asked& b) {
  return !a.cut && !b.cut && CommonLength(a.tokens, b.tokens) > 0 &&
         std::ranges::equal(a.BeforeReply(), b.BeforeReply(), {}, &ChatMessage::content, &ChatMessage::content);
}

// A group's prompt is whatever ids its conversations begin with alike, so it holds under any tokenizer.
Batch ToBatch(const std::vector<Asked*>& asked) {
  Batch batch;
  for (size_t first = 0, end = 0; first < asked.size(); first = end) {
    const Tokens& lead = asked[first]->tokens;
    size_t shared = lead.size();
    for (end = first + 1; end < asked.size() && SharePrompt(*asked[first], *asked[end]); ++end) {
      shared = std::min(shared, CommonLength(lead, asked[end]->tokens));
    }
    const int32_t prompt = batch.AddPrompt({lead.data(), lead.data() + shared}, {});
    for (size_t i = first; i < end; ++i) {
      const Tokens& own = asked[i]->tokens;
      batch.samples.push_back({prompt, {own.data() + shared, own.data() + own.size()}});
    }
  }
  return batch;
}

class RewardModelEnvironment final : public Environment {
 public:
  RewardModelEnvironment(const Model& model, const RewardModelEnvConfig& config, ScoringGroup& scorer,
                         NoticeSink notice)
      : format_(model, TrainingJobOf(config.model)),
        tokenizer_(*model.tokenizer),
        padding_(PaddingOf(model)),
        config_(config),
        scorer_(scorer),
        notice_(std::move(notice)) {}

  void Step(Conversation conversation, Answer answer) override {
    const std::lock_guard lock(mutex_);
    waiting_.push_back({std::move(conversation), std::move(answer)});
  }

  void Flush() override {
    std::unique_lock lock(mutex_);
    std::vector<Asked> all = std::exchange(waiting_, {});
    lock.unlock();
    std::ranges::sort(all, {}, [](const Asked& asked) { return asked.conversation.id; });
    ForEachInParallel(all.size(), [&](size_t i) { Encode(all[i]); });
    std::vector<Asked*> readable;
    for (Asked& asked : all) {
      if (!asked.feedback.failure) readable.push_back(&asked);
    }
    const std::vector<float> scores = readable.empty() ? std::vector<float>() : scorer_.Score(ToBatch(readable));
    for (size_t i = 0; i < readable.size(); ++i) {
      readable[i]->feedback = std::isfinite(scores[i])
                                  ? Feedback{.reward = scores[i]}
                                  : Feedback{.failure = absl::StrCat("the reward model gave ", scores[i])};
    }
    CountCuts(all);
    for (Asked& asked : all) asked.answer(std::move(asked.feedback));
  }

 private:
  void Encode(Asked& asked) const {
    Pulse();
    const Row row{.source = std::make_shared<RowSource>(),
                  .messages = ToJson(asked.BeforeReply()),
                  .endings = {ToJson(std::span(asked.conversation.messages).last(1))}};
    Tokens& tokens = asked.tokens;
    try {
      tokens = tokenizer_.Encode(format_.Conversation(row, 0).text);
    } catch (const InputError& error) {
      asked.feedback.failure = error.what();
      return;
    }
    // Transformers reads the score at the last token that is not padding, so a model that pads with its EOS was never
    // trained to give one there.
    while (tokens.size() > 1 && tokens.back() == padding_) tokens.pop_back();
    // The start goes, since a reply must not be able to hide its own end.
    asked.cut = std::ssize(tokens) > config_.max_model_len;
    if (!asked.cut) return;
    const int bos = tokens.front() == tokenizer_.bos_id() ? 1 : 0;
    tokens.erase(tokens.begin() + bos, tokens.end() - (config_.max_model_len - bos));
  }

  void CountCuts(const std::vector<Asked>& all) {
    seen_ += std::ssize(all);
    cut_ += std::ranges::count(all, true, &Asked::cut);
    if (cut_ < next_notice_) return;
    next_notice_ = 10 * cut_;
    notice_(absl::StrCat(cut_, " of ", seen_, " conversations so far were longer than ", config_.model.key,
                         ".max_model_len, so the reward model read only their last ", config_.max_model_len,
                         " tokens"));
  }

  const ChatFormat format_;
  const Tokenizer tokenizer_;
  const std::optional<TokenId> padding_;
  const RewardModelEnvConfig config_;
  ScoringGroup& scorer_;
  const NoticeSink notice_;

  // Only Flush uses these.
  int64_t seen_ = 0;
  int64_t cut_ = 0;
  int64_t next_notice_ = 1;

  std::mutex mutex_;
  std::vector<Asked> waiting_;
};

}  // namespace

void CheckRewardTemplate(const Model& reward_model, const RewardModelEnvConfig& config) {
  const ChatFormat trial(reward_model, TrainingJobOf(config.model));
}

std::unique_ptr<Environment> MakeRewardModelEnvironment(const Model& reward_model, const RewardModelEnvConfig& config,
                                                        ScoringGroup& scorer, NoticeSink notice) {
  return std::make_unique<RewardModelEnvironment>(reward_model, config, scorer, std::move(notice));
}

}  // namespace reins
