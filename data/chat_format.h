#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/image_marks.h"
#include "data/models/model.h"
#include "data/sets/dataset.h"
#include "data/text/chat_template.h"

namespace reins {

// A row's messages before its answer, with its source's system prompt and prompt format applied.
Json MessagesOf(const Row& row);

// Adds the row's location to an InputError.
void WithLocation(const Row& row, const std::function<void()>& work);

// Its text has one mark for each image.
struct ChatText {
  std::string text;
  Expansion expansion;  // For the tokens of that text.
};

struct MarkedText : ChatText {
  std::vector<TextSpan> trained;  // In order, and not empty.
};

// How a job writes conversations as text. Immutable. What the template refuses throws InputError.
class ChatFormat {
 public:
  ChatFormat(const Model& model, const JobConfig& job);

  // Ends with the generation prompt. `tools` is a JSON array, or empty.
  ChatText Prompt(const Row& row, Json messages, const std::string& tools) const;

  // What the template writes after the content of the last message of `history`, given that `observed` follow it, up to
  // and with the generation prompt.
  ChatText AfterReply(Json history, const Json& observed, const std::string& tools) const;

  // Throws InputError if the first of these rows has an image's mark in its text, and none has an image: a sign that
  // their column of images was not found.
  void RequireImagesForMarks(std::span<const std::shared_ptr<const Row>> rows) const;

  // The whole conversation, with the row's ending of that number. Trained are the assistant's messages or, in a pair
  // and with only_unmask_final, the last alone. They include their headers, unless add_generation_prompt is set.
  MarkedText Conversation(const Row& row, size_t ending) const;

 private:
  void ProbeTemplate();
  Json Variables(const std::string& tools) const;
  void SuitToTemplate(Json& messages) const;
  TextSpan SpanFromPrefixes(const Json& messages, size_t index, const Json& variables, const std::string& whole) const;
  void LeaveOutHeaders(Json messages, const Json& variables, MarkedText& marked) const;
  void AddBosAndEos(MarkedText& marked) const;

  Tokenizer tokenizer_;
  ChatTemplate template_;
  ImageMarks marks_;
  std::shared_ptr<const Json> variables_;
  // Of the template: whether it drops a content that is not a list of parts, and whether it writes a part's image.
  bool needs_parts_ = false;
  bool writes_images_ = false;
  bool drops_images_;  // The recipe says so, with a null image_key.
  bool add_bos_;
  bool add_eos_;
  bool train_headers_;
  bool only_final_;
};

}  // namespace reins
