#include "algorithms/supervised/example_batch.h"

#include <algorithm>

namespace reins {
namespace {

int64_t LongestPrompt(const Transcript& transcript, LossReads reads) {
  return static_cast<int64_t>(reads == LossReads::kLastToken ? transcript.tokens.size() - 1
                                                             : transcript.FirstTrained());
}

void AddSample(Tokens tokens, float sample_mask, Batch& batch) {
  batch.samples.push_back({.prompt = static_cast<int32_t>(batch.prompts.size() - 1), .tokens = std::move(tokens)});
  batch.per_sample[column::kSampleMask].push_back(sample_mask);
}

void AddMasked(const Example& example, Batch& batch) {
  const Tokens stub{example.transcripts.front().tokens.front()};
  batch.prompts.push_back(stub);
  for (size_t i = 0; i < example.transcripts.size(); ++i) {
    AddSample(stub, 0, batch);
    batch.per_token[column::kTokenMask].push_back(0);
  }
}

// They must begin with the same token.
void AddSharingAPrompt(std::span<const Transcript> transcripts, const Images& images, LossReads reads, Batch& batch) {
  const Tokens& first = transcripts.front().tokens;
  int64_t shared = std::ssize(first);
  for (const Transcript& transcript : transcripts) {
    const int64_t common = std::ranges::mismatch(first, transcript.tokens).in1 - first.begin();
    shared = std::min({shared, common, LongestPrompt(transcript, reads)});
  }
  batch.AddPrompt({first.begin(), first.begin() + shared}, images);
  std::vector<float>& mask = batch.per_token[column::kTokenMask];
  for (const Transcript& transcript : transcripts) {
    AddSample({transcript.tokens.begin() + shared, transcript.tokens.end()}, 1, batch);
    if (reads == LossReads::kLastToken) {
      mask.insert(mask.end(), batch.samples.back().tokens.size(), 1);
    } else {
      mask.insert(mask.end(), transcript.trained.begin() + shared, transcript.trained.end());
    }
  }
}

}  // namespace

Batch PackExamples(std::span<const Example> examples, LossReads reads) {
  Batch batch;
  for (const Example& example : examples) {
    const std::vector<Transcript>& transcripts = example.transcripts;
    if (example.overlong) {
      AddMasked(example, batch);
    } else if (transcripts.front().tokens.front() == transcripts.back().tokens.front()) {
      AddSharingAPrompt(transcripts, example.images, reads, batch);
    } else {
      for (const Transcript& transcript : transcripts)
        AddSharingAPrompt({&transcript, 1}, example.images, reads, batch);
    }
  }
  return batch;
}

}  // namespace reins
