#include "spec/batch.h"

#include "base/error.h"

namespace reins {
namespace {

Columns SliceColumns(const Columns& columns, int64_t begin, int64_t end) {
  Columns slice;
  for (const auto& [name, values] : columns) slice[name].assign(values.begin() + begin, values.begin() + end);
  return slice;
}

}  // namespace

std::vector<int64_t> Batch::TokenOffsets() const {
  std::vector<int64_t> offsets{0};
  offsets.reserve(samples.size() + 1);
  for (const Sample& sample : samples) offsets.push_back(offsets.back() + std::ssize(sample.tokens));
  return offsets;
}

Batch Batch::Slice(size_t begin, size_t end) const {
  REINS_CHECK(begin <= end && end <= samples.size());
  const std::vector<int64_t> offsets = TokenOffsets();
  Batch slice;
  for (size_t i = begin; i < end; ++i) {
    if (i == begin || samples[i].prompt != samples[i - 1].prompt) slice.prompts.push_back(prompts[samples[i].prompt]);
    slice.samples.push_back({static_cast<int32_t>(slice.prompts.size()) - 1, samples[i].tokens});
  }
  slice.per_sample = SliceColumns(per_sample, static_cast<int64_t>(begin), static_cast<int64_t>(end));
  slice.per_token = SliceColumns(per_token, offsets[begin], offsets[end]);
  return slice;
}

}  // namespace reins
