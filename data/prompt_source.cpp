#include "data/prompt_source.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/random.h"
#include "data/chat_format.h"

namespace reins {
namespace {

class TextPrompts final : public PromptSource {
 public:
  TextPrompts(Dataset rows, const Model& model, const JobConfig& job)
      : rows_(std::move(rows)),
        tokenizer_(*model.tokenizer),
        format_(model, job),
        limit_(job.data.max_input_seq_length) {
    std::set<std::pair<const RowSource*, std::string>> tried;
    for (const auto& row : rows_) {
      if (tried.insert({row->source.get(), row->roles}).second) Encode(row);
    }
  }

  int64_t size() const override { return std::ssize(rows_); }
  Prompt At(int64_t index) const override { return Encode(rows_.at(index)); }

 private:
  Prompt Encode(const std::shared_ptr<const Row>& row) const {
    Prompt prompt{.row = row, .messages = std::make_shared<const Json>(MessagesOf(*row))};
    try {
      prompt.text = format_.Prompt(*prompt.messages);
      prompt.tokens = tokenizer_.Encode(prompt.text);
    } catch (const InputError& error) {
      throw InputError(row->Location() + ": " + error.what());
    }
    if (prompt.tokens.empty())
      throw InputError(row->Location() + ": the chat template makes an empty prompt of this row");
    prompt.overlong = std::ssize(prompt.tokens) >= limit_;
    return prompt;
  }

  Dataset rows_;
  Tokenizer tokenizer_;
  ChatFormat format_;
  int64_t limit_;
};

class SyntheticPrompts final : public PromptSource {
 public:
  SyntheticPrompts(const BenchConfig& bench, int64_t vocab, uint64_t seed)
      : workload_(bench.workload),
        steps_(bench.steps),
        lengths_(ResponseLengths(workload_)),
        vocab_(vocab),
        seed_(seed) {}

  int64_t size() const override { return steps_ * workload_.prompts; }

  Prompt At(int64_t index) const override {
    Prompt prompt;
    const uint64_t key = SubKey(seed_, index);
    for (int64_t i = 0; i < workload_.prompt_tokens; ++i) {
      prompt.tokens.push_back(static_cast<TokenId>(SubKey(key, i) % vocab_));
    }
    const auto first = lengths_.begin() + (index % workload_.prompts * workload_.generations);
    prompt.synthetic_lengths.assign(first, first + workload_.generations);
    return prompt;
  }

 private:
  Workload workload_;
  int64_t steps_;
  std::vector<int32_t> lengths_;
  uint64_t vocab_;
  uint64_t seed_;
};

}  // namespace

int64_t MostNewTokens(const Prompt& prompt, const GenerationConfig& config) {
  return std::min(config.max_new_tokens, config.max_model_len - std::ssize(prompt.tokens));
}

std::unique_ptr<PromptSource> MakeTextPrompts(Dataset rows, const Model& model, const JobConfig& job) {
  return std::make_unique<TextPrompts>(std::move(rows), model, job);
}

std::unique_ptr<PromptSource> MakeSyntheticPrompts(const BenchConfig& bench, int64_t vocab, uint64_t seed) {
  return std::make_unique<SyntheticPrompts>(bench, vocab, seed);
}

}  // namespace reins
