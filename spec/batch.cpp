#include "spec/batch.h"

#include "base/error.h"

namespace reins {
namespace {

Columns SliceColumns(const Columns& columns, int64_t begin, int64_t end) {
  Columns slice;
  for (const auto& [name, values] : columns) slice[name].assign(values.begin() + begin, values.begin() + end);
  return slice;
}

template <typename Value>
void Put(const Value& value, std::string& bytes) {
  if constexpr (std::is_arithmetic_v<Value>) {
    bytes.append(reinterpret_cast<const char*>(&value), sizeof(value));
  } else {
    Put(value.size(), bytes);
    bytes.append(reinterpret_cast<const char*>(value.data()), value.size() * sizeof(value[0]));
  }
}

template <typename Value>
Value Take(std::string_view& bytes) {
  Value value{};
  const auto fill = [&](void* data, size_t size) {
    REINS_CHECK(size <= bytes.size());
    bytes.remove_prefix(bytes.copy(static_cast<char*>(data), size));
  };
  if constexpr (std::is_arithmetic_v<Value>) {
    fill(&value, sizeof(value));
  } else {
    value.resize(Take<size_t>(bytes));
    fill(value.data(), value.size() * sizeof(value[0]));
  }
  return value;
}

}  // namespace

const Images& Batch::ImagesOf(size_t prompt) const {
  static const Images none;
  return prompt < images.size() ? images[prompt] : none;
}

int32_t Batch::AddPrompt(Tokens tokens, const Images& its_images) {
  if (!its_images.empty()) {
    images.resize(prompts.size());
    images.push_back(its_images);
  }
  prompts.push_back(std::move(tokens));
  return static_cast<int32_t>(prompts.size()) - 1;
}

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
    const int32_t prompt = samples[i].prompt;
    if (i == begin || prompt != samples[i - 1].prompt) slice.AddPrompt(prompts[prompt], ImagesOf(prompt));
    slice.samples.push_back({static_cast<int32_t>(slice.prompts.size()) - 1, samples[i].tokens});
  }
  slice.per_sample = SliceColumns(per_sample, static_cast<int64_t>(begin), static_cast<int64_t>(end));
  slice.per_token = SliceColumns(per_token, offsets[begin], offsets[end]);
  return slice;
}

std::string Batch::ToBytes() const {
  std::string bytes;
  Put(prompts.size(), bytes);
  for (const Tokens& prompt : prompts) Put(prompt, bytes);
  Put(samples.size(), bytes);
  for (const Sample& sample : samples) {
    Put(sample.prompt, bytes);
    Put(sample.tokens, bytes);
  }
  for (const Columns* columns : {&per_sample, &per_token}) {
    Put(columns->size(), bytes);
    for (const auto& [name, values] : *columns) {
      Put(name, bytes);
      Put(values, bytes);
    }
  }
  Put(images.size(), bytes);
  for (const Images& of_prompt : images) {
    Put(of_prompt.size(), bytes);
    for (const Image& image : of_prompt) {
      Put(*image.file, bytes);
      Put(image.tiles, bytes);
    }
  }
  return bytes;
}

Batch Batch::FromBytes(std::string_view bytes) {
  Batch batch;
  batch.prompts.resize(Take<size_t>(bytes));
  for (Tokens& prompt : batch.prompts) prompt = Take<Tokens>(bytes);
  batch.samples.resize(Take<size_t>(bytes));
  for (Sample& sample : batch.samples) sample = {Take<int32_t>(bytes), Take<Tokens>(bytes)};
  for (Columns* columns : {&batch.per_sample, &batch.per_token}) {
    for (auto left = Take<size_t>(bytes); left > 0; --left) {
      std::vector<float>& values = (*columns)[Take<std::string>(bytes)];
      values = Take<std::vector<float>>(bytes);
    }
  }
  batch.images.resize(Take<size_t>(bytes));
  for (Images& of_prompt : batch.images) {
    of_prompt.resize(Take<size_t>(bytes));
    for (Image& image : of_prompt) {
      image = {std::make_shared<const std::string>(Take<std::string>(bytes)), Take<int32_t>(bytes)};
    }
  }
  return batch;
}

}  // namespace reins
