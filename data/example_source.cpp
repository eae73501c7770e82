#include "data/example_source.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/error.h"
#include "base/parallel.h"
#include "data/chat_format.h"

namespace reins {
namespace {

// What start-up renders of a large data set: under a second's work on two cores.
constexpr int64_t kMostRowsTried = 20'000;
constexpr size_t kMostBytesTried = 32 << 20;
constexpr int64_t kRowsTriedAtOnce = 256;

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
  marked.expansion.ApplyTo(transcript.tokens, &transcript.trained);
  if (transcript.FirstTrained() == transcript.tokens.size()) {
    throw InputError("the chat template leaves no token of the assistant's to train on");
  }
  transcript.text = std::move(marked.text);
  return transcript;
}

size_t BytesOf(const Row& row) {
  size_t bytes = row.messages.size() + row.tools.size();
  for (const std::string& ending : row.endings) bytes += ending.size();
  for (const auto& image : row.images) bytes += image->size();
  return bytes;
}

}  // namespace

size_t Transcript::FirstTrained() const { return std::find(trained.begin(), trained.end(), true) - trained.begin(); }

size_t Example::Length() const {
  size_t length = 0;
  for (const Transcript& transcript : transcripts) length = std::max(length, transcript.tokens.size());
  return length;
}

ExampleSource::ExampleSource(Dataset rows, const Model& model, const JobConfig& job, int64_t most_rows)
    : rows_(std::move(rows)),
      size_(std::min(rows_.size(), most_rows)),
      format_(std::make_shared<const ChatFormat>(model, job)),
      tokenizer_(*model.tokenizer),
      most_tokens_(job.data.max_input_seq_length - (job.UsesPairs() ? 0 : 1)) {
  int64_t tried = 0;
  for (size_t bytes = 0; tried < std::min(size_, kMostRowsTried) && bytes < kMostBytesTried;) {
    std::vector<int64_t> indices(std::min(kRowsTriedAtOnce, size_ - tried));
    std::iota(indices.begin(), indices.end(), tried);
    const std::vector<std::shared_ptr<const Row>> some = rows_.At(indices);
    Try(some);
    for (const auto& row : some) bytes += BytesOf(*row);
    tried += std::ssize(some);
  }
  const std::vector<std::shared_ptr<const Row>> kinds = rows_.Representatives();
  format_->RequireImagesForMarks(kinds);
  if (tried < size_) Try(kinds);
}

void ExampleSource::Try(std::span<const std::shared_ptr<const Row>> rows) const {
  ForEachInParallel(rows.size(), [&](size_t i) {
    const Row& row = *rows[i];
    WithLocation(row, [&] {
      for (size_t ending = 0; ending < row.endings.size(); ++ending) format_->Conversation(row, ending);
    });
  });
}

Example ExampleSource::Encode(std::shared_ptr<const Row> source) const {
  Example example{.row = std::move(source)};
  const Row& row = *example.row;
  WithLocation(row, [&] {
    for (size_t ending = 0; ending < row.endings.size(); ++ending) {
      MarkedText marked = format_->Conversation(row, ending);
      example.images = marked.expansion.images();
      example.transcripts.push_back(Tokenize(std::move(marked), tokenizer_));
    }
  });
  example.overlong = std::cmp_greater(example.Length(), most_tokens_);
  if (example.overlong) example.images.clear();
  return example;
}

Example ExampleSource::At(int64_t index) const { return Encode(rows_.At(index)); }

std::vector<Example> ExampleSource::At(std::span<const int64_t> indices) const {
  const std::vector<std::shared_ptr<const Row>> rows = rows_.At(indices);
  std::vector<Example> examples(rows.size());
  ForEachInParallel(rows.size(), [&](size_t i) { examples[i] = Encode(rows[i]); });
  return examples;
}

}  // namespace reins
