#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/models/model.h"
#include "data/sets/dataset.h"
#include "data/text/chat_template.h"

namespace reins {

// A row's messages before its answer, with its source's system prompt and prompt format applied.
Json MessagesOf(const Row& row);

struct MarkedText {
  std::string text;
  std::vector<TextSpan> trained;  // In order, and not empty.
};

// How a job writes conversations as text. Immutable. What the template refuses throws InputError.
class ChatFormat {
 public:
  ChatFormat(const Model& model, const JobConfig& job);

  // Ends with the generation prompt.
  std::string Prompt(const Json& messages) const;

  // The whole conversation, with the row's ending of that number. Trained are the assistant's messages or, in a pair
  // and with only_unmask_final, the last alone. They include their headers, unless add_generation_prompt is set.
  MarkedText Conversation(const Row& row, size_t ending) const;

 private:
  TextSpan SpanFromPrefixes(const Json& messages, size_t index, const Json& variables, const std::string& whole) const;
  void LeaveOutHeaders(Json messages, const Json& variables, MarkedText& marked) const;
  void AddBosAndEos(MarkedText& marked) const;

  Tokenizer tokenizer_;
  ChatTemplate template_;
  std::shared_ptr<const Json> variables_;
  bool add_bos_;
  bool add_eos_;
  bool train_headers_;
  bool only_final_;
};

}  // namespace reins
