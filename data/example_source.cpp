#include "data/example_source.h"

#include <algorithm>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "data/chat_format.h"

namespace reins {
namespace {

// Spans of the text as spans of the bytes that its tokens spell. The two differ where the tokenizer normalises text, or
// lets a token swallow the spaces beside it, so each piece is measured after the one before.
std::vector<TextSpan> SpelledSpans(const MarkedText& marked, const Tokenizer& tokenizer) {
  const auto spelled = [&](size_t begin, size_t end) {
    size_t bytes = 0;
    for (const TokenId id : tokenizer.Encode(TextSpan{begin, end}.In(marked.text))) {
      bytes += tokenizer.TokenBytes(id).size();
    }
    return bytes;
  };
  std::vector<TextSpan> spans = marked.trained;
  TextSpan before;
  size_t total = 0;
  for (TextSpan& span : spans) {
    for (size_t* edge : {&span.begin, &span.end}) {
      total = total + spelled(before.begin, *edge) - spelled(before.begin, before.end);
      if (*edge > before.end) before = {.begin = before.end, .end = *edge};
      *edge = total;
    }
  }
  return spans;
}

bool Spells(const Tokens& tokens, std::string_view text, const Tokenizer& tokenizer) {
  for (const TokenId id : tokens) {
    const std::string_view bytes = tokenizer.TokenBytes(id);
    if (!text.starts_with(bytes)) return false;
    text.remove_prefix(bytes.size());
  }
  return text.empty();
}

// A token is trained if any of its bytes is.
Transcript Tokenize(MarkedText marked, const Tokenizer& tokenizer) {
  Transcript transcript{.tokens = tokenizer.Encode(marked.text)};
  const std::vector<TextSpan> spans =
      Spells(transcript.tokens, marked.text, tokenizer) ? marked.trained : SpelledSpans(marked, tokenizer);
  auto span = spans.begin();
  size_t at = 0;
  for (const TokenId id : transcript.tokens) {
    while (span != spans.end() && span->end <= at) ++span;
    at += tokenizer.TokenBytes(id).size();
    // Nothing comes before the first token to predict it from.
    transcript.trained.push_back(!transcript.trained.empty() && span != spans.end() && span->begin < at);
  }
  if (transcript.FirstTrained() == transcript.tokens.size()) {
    throw InputError("the chat template leaves no token of the assistant's to train on");
  }
  transcript.text = std::move(marked.text);
  return transcript;
}

void WithLocation(const Row& row, const std::function<void()>& work) {
  try {
    work();
  } catch (const InputError& error) {
    throw InputError(row.Location() + ": " + error.what());
  }
}

}  // namespace

size_t Transcript::FirstTrained() const { return std::find(trained.begin(), trained.end(), true) - trained.begin(); }

size_t Example::Length() const {
  size_t length = 0;
  for (const Transcript& transcript : transcripts) length = std::max(length, transcript.tokens.size());
  return length;
}

ExampleSource::ExampleSource(Dataset rows, const Model& model, const JobConfig& job)
    : rows_(std::move(rows)),
      format_(std::make_shared<const ChatFormat>(model, job)),
      tokenizer_(*model.tokenizer),
      most_tokens_(job.data.max_input_seq_length - (job.UsesPairs() ? 0 : 1)) {
  std::vector<const Row*> distinct;
  std::unordered_set<const Row*> seen;
  for (const auto& row : rows_) {
    if (seen.insert(row.get()).second) distinct.push_back(row.get());
  }
  ForEachInParallel(distinct.size(), [&](size_t i) {
    const Row& row = *distinct[i];
    WithLocation(row, [&] {
      for (size_t ending = 0; ending < row.endings.size(); ++ending) format_->Conversation(row, ending);
    });
  });
}

Example ExampleSource::At(int64_t index) const {
  Example example{.row = rows_.at(index)};
  const Row& row = *example.row;
  WithLocation(row, [&] {
    for (size_t ending = 0; ending < row.endings.size(); ++ending) {
      example.transcripts.push_back(Tokenize(format_->Conversation(row, ending), tokenizer_));
    }
  });
  example.overlong = std::cmp_greater(example.Length(), most_tokens_);
  return example;
}

std::vector<Example> ExampleSource::At(std::span<const int64_t> indices) const {
  std::vector<Example> examples(indices.size());
  ForEachInParallel(indices.size(), [&](size_t i) { examples[i] = At(indices[i]); });
  return examples;
}

}  // namespace reins
