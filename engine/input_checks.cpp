#include "engine/input_checks.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "base/error.h"

namespace reins {
namespace {

void CheckIds(const Tokens& tokens, int64_t vocab) {
  for (const TokenId token : tokens) {
    if (token < 0 || token >= vocab) {
      throw ConfigError("policy.tokenizer.name",
                        absl::StrFormat("gives token id %d, but the model has %d embeddings; use the model's own "
                                        "tokenizer",
                                        token, vocab));
    }
  }
}

void CheckLength(int64_t prompt, int64_t continuation, int64_t limit) {
  if (prompt == 0) throw InputError("a prompt has no tokens; check the data and the chat template");
  if (prompt + continuation > limit) {
    throw ConfigError("policy.max_total_sequence_length",
                      absl::StrFormat("is %d, but a sample has %d tokens", limit, prompt + continuation));
  }
}

void CheckImages(const Images& images, const Tokens& prompt, const Tokens& continuation,
                 const std::optional<VisionShape>& vision) {
  if (images.empty()) return;
  if (!vision) throw InputError("a sample has images, but one of the job's models reads only text");
  int64_t wanted = 0;
  for (const Image& image : images) wanted += image.tiles * vision->TokensPerTile();
  const int64_t found =
      std::ranges::count(prompt, vision->image_token) + std::ranges::count(continuation, vision->image_token);
  if (found < wanted) {
    throw InputError(absl::StrFormat(
        "a sample has %d image tokens, but the model makes %d of its images; use the model's own processor files",
        found, wanted));
  }
}

void CheckColumns(const Columns& columns, int64_t size) {
  for (const auto& [name, values] : columns) {
    if (std::ssize(values) != size) {
      throw InputError(absl::StrFormat("the column %s has %d values instead of %d", name, values.size(), size));
    }
  }
}

}  // namespace

void InputLimits::Check(const Batch& batch, size_t samples_together) const {
  if (batch.samples.size() % samples_together != 0) throw InputError("a batch of pairs has an odd number of samples");
  for (const Tokens& prompt : batch.prompts) CheckIds(prompt, vocab);
  for (const Sample& sample : batch.samples) {
    if (sample.prompt < 0 || sample.prompt >= std::ssize(batch.prompts)) throw InputError("a sample has no prompt");
    CheckIds(sample.tokens, vocab);
    CheckLength(std::ssize(batch.prompts[sample.prompt]), std::ssize(sample.tokens), sequence_length);
    CheckImages(batch.ImagesOf(sample.prompt), batch.prompts[sample.prompt], sample.tokens, vision);
  }
  CheckColumns(batch.per_sample, std::ssize(batch.samples));
  CheckColumns(batch.per_token, batch.TokenOffsets().back());
}

void InputLimits::Check(const GroupRequest& request) const {
  if (request.responses < 1 || request.max_new_tokens < 1) throw InputError("a request asks for no tokens");
  CheckIds(request.prompt, vocab);
  CheckIds(request.history, vocab);
  CheckLength(std::ssize(request.prompt), std::ssize(request.history) + request.max_new_tokens, sequence_length);
  CheckImages(request.images, request.prompt, {}, vision);
}

void InputLimits::Check(const NextTurn& turn, int64_t length_before) const {
  CheckIds(turn.observation, vocab);
  CheckLength(length_before, std::ssize(turn.observation) + turn.max_new_tokens, sequence_length);
}

}  // namespace reins
