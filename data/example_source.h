#pragma once

// The data of SFT, DPO and reward models, as the model sees it.

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "data/models/model.h"
#include "data/sets/dataset.h"
#include "spec/batch.h"

namespace reins {

class ChatFormat;  // data/chat_format.h

// A whole conversation, rendered and tokenised at once.
struct Transcript {
  std::string text;
  Tokens tokens;
  std::vector<bool> trained;  // For each token. Never the first, and at least one.

  size_t FirstTrained() const;
};

struct Example {
  std::shared_ptr<const Row> row;
  std::vector<Transcript> transcripts;  // One, or the chosen and then the rejected.
  bool overlong = false;                // It is too long for data.max_input_seq_length, so it is masked.
  Images images;                        // None if it is over-long.

  // In tokens, of the longer transcript.
  size_t Length() const;
};

// Makes examples when they are asked for, so that their tokens are never all in memory. Immutable.
class ExampleSource {
 public:
  // Of the first `most_rows`, which were opened for RowUseOf(job). It renders them now, or the start of a large set and
  // a row of each kind, so that one that the template refuses throws InputError here and not in the middle of training.
  ExampleSource(Dataset rows, const Model& model, const JobConfig& job, int64_t most_rows = INT64_MAX);

  const Dataset& rows() const { return rows_; }
  int64_t size() const { return size_; }
  Example At(int64_t index) const;
  // On several cores.
  std::vector<Example> At(std::span<const int64_t> indices) const;

 private:
  void Try(std::span<const std::shared_ptr<const Row>> rows) const;
  Example Encode(std::shared_ptr<const Row> source) const;

  Dataset rows_;
  int64_t size_;
  std::shared_ptr<const ChatFormat> format_;
  Tokenizer tokenizer_;
  int64_t most_tokens_;
};

}  // namespace reins
