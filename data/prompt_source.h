#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/models/model.h"
#include "data/sets/dataset.h"
#include "spec/batch.h"

namespace reins {

// A row as the model sees it.
struct Prompt {
  Tokens tokens;          // Never empty.
  bool overlong = false;  // It reaches data.max_input_seq_length, so it gets no response and is masked.
  Images images;          // None if it is over-long.

  // A benchmark's prompts have none of these three, and have the lengths instead.
  std::shared_ptr<const Row> row;
  std::shared_ptr<const Json> messages;  // With the row's system prompt and prompt format applied.
  std::string text;                      // With one mark for each image.
  std::vector<int32_t> synthetic_lengths;
};

// The limit on a response to a prompt that is not over-long.
int64_t MostNewTokens(const Prompt& prompt, const GenerationConfig& config);

// Makes prompts when they are asked for, so that start-up does not grow with the data. Immutable.
class PromptSource {
 public:
  virtual ~PromptSource() = default;

  virtual int64_t size() const = 0;
  // On several cores.
  virtual std::vector<Prompt> At(std::span<const int64_t> indices) const = 0;
  // The ids between a reply and the next: what closes the reply, unless its own last token did, then `observed`, which
  // are messages, and the header of the next reply. `history` is the conversation up to and with that reply.
  virtual Tokens NextTurn(const Prompt& prompt, const Json& history, TokenId last_token,
                          const Json& observed) const = 0;
};

// Renders one row of each sequence of roles now, so that a conversation that the template refuses throws InputError
// here and not in the middle of training. `tools` has Environment::Tools by the environment's name.
std::unique_ptr<PromptSource> MakeTextPrompts(Dataset rows, const Model& model, const JobConfig& job,
                                              const std::map<std::string, std::string>& tools = {});

// A benchmark's random ids, for all its steps, to be taken in order.
std::unique_ptr<PromptSource> MakeSyntheticPrompts(const BenchConfig& bench, int64_t vocab, uint64_t seed);

}  // namespace reins
