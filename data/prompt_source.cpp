#include "data/prompt_source.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parallel.h"
#include "base/random.h"
#include "data/chat_format.h"

namespace reins {
namespace {

class TextPrompts final : public PromptSource {
 public:
  TextPrompts(Dataset rows, const Model& model, const JobConfig& job, std::map<std::string, std::string> tools)
      : rows_(std::move(rows)),
        tokenizer_(*model.tokenizer),
        format_(model, job),
        tools_(std::move(tools)),
        stop_token_ids_(model.stop_token_ids),
        limit_(job.data.max_input_seq_length) {
    const std::vector<std::shared_ptr<const Row>> kinds = rows_.Representatives();
    format_.RequireImagesForMarks(kinds);
    Encode(kinds);
  }

  int64_t size() const override { return rows_.size(); }
  std::vector<Prompt> At(std::span<const int64_t> indices) const override { return Encode(rows_.At(indices)); }

  Tokens NextTurn(const Prompt& prompt, const Json& history, TokenId last_token, const Json& observed) const override {
    Tokens tokens;
    WithLocation(*prompt.row, [&] {
      const ChatText after = format_.AfterReply(history, observed, ToolsOf(*prompt.row));
      tokens = tokenizer_.Encode(after.text);
      after.expansion.ApplyTo(tokens);
    });
    const auto closer = std::ranges::find_if(tokens, [&](TokenId id) {
      return tokenizer_.TokenBytes(id).find_first_not_of(" \n") != std::string_view::npos;
    });
    if (closer != tokens.end() && Closes(last_token, *closer)) tokens.erase(tokens.begin(), closer + 1);
    return tokens;
  }

 private:
  const std::string& ToolsOf(const Row& row) const {
    const auto environments = tools_.find(row.source->env_name);
    return row.tools.empty() && environments != tools_.end() ? environments->second : row.tools;
  }

  // One end token does for another: Llama 3 ends a tool call with <|eom_id|>, where its template has <|eot_id|>.
  bool Closes(TokenId drawn, TokenId templates) const {
    const auto stops = [&](TokenId id) { return std::ranges::binary_search(stop_token_ids_, id); };
    return tokenizer_.IsSpecial(drawn) && (drawn == templates || (stops(drawn) && stops(templates)));
  }

  std::vector<Prompt> Encode(std::span<const std::shared_ptr<const Row>> rows) const {
    std::vector<Prompt> prompts(rows.size());
    ForEachInParallel(rows.size(), [&](size_t i) { WithLocation(*rows[i], [&] { prompts[i] = Encode(rows[i]); }); });
    return prompts;
  }

  Prompt Encode(const std::shared_ptr<const Row>& row) const {
    Prompt prompt{.row = row, .messages = std::make_shared<const Json>(MessagesOf(*row))};
    ChatText chat = format_.Prompt(*row, *prompt.messages, ToolsOf(*row));
    prompt.text = std::move(chat.text);
    prompt.tokens = tokenizer_.Encode(prompt.text);
    if (prompt.tokens.empty()) throw InputError("the chat template makes an empty prompt of this row");
    chat.expansion.ApplyTo(prompt.tokens);
    prompt.overlong = std::ssize(prompt.tokens) >= limit_;
    if (!prompt.overlong) prompt.images = chat.expansion.images();
    return prompt;
  }

  Dataset rows_;
  Tokenizer tokenizer_;
  ChatFormat format_;
  std::map<std::string, std::string> tools_;
  Tokens stop_token_ids_;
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

  std::vector<Prompt> At(std::span<const int64_t> indices) const override {
    std::vector<Prompt> prompts;
    prompts.reserve(indices.size());
    for (const int64_t index : indices) prompts.push_back(Draw(index));
    return prompts;
  }

  Tokens NextTurn(const Prompt& /*prompt*/, const Json& /*history*/, TokenId /*last_token*/,
                  const Json& /*observed*/) const override {
    throw Error("a benchmark's rollouts have one turn");
  }

 private:
  Prompt Draw(int64_t index) const {
    Prompt prompt;
    const uint64_t key = SubKey(seed_, index);
    for (int64_t i = 0; i < workload_.prompt_tokens; ++i) {
      prompt.tokens.push_back(static_cast<TokenId>(SubKey(key, i) % vocab_));
    }
    const auto first = lengths_.begin() + (index % workload_.prompts * workload_.generations);
    prompt.synthetic_lengths.assign(first, first + workload_.generations);
    return prompt;
  }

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

std::unique_ptr<PromptSource> MakeTextPrompts(Dataset rows, const Model& model, const JobConfig& job,
                                              const std::map<std::string, std::string>& tools) {
  return std::make_unique<TextPrompts>(std::move(rows), model, job, tools);
}

std::unique_ptr<PromptSource> MakeSyntheticPrompts(const BenchConfig& bench, int64_t vocab, uint64_t seed) {
  return std::make_unique<SyntheticPrompts>(bench, vocab, seed);
}

}  // namespace reins
