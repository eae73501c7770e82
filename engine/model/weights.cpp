#include "engine/model/weights.h"

#include <cmath>

#include "base/arithmetic.h"
#include "spec/adapters.h"

namespace reins {
namespace {

constexpr double kInitialDeviation = 0.02;  // Transformers' initializer_range.

}  // namespace

Tensor View(const Tensor& flat, const ParameterRange& range) {
  if (!flat.defined() || range.shape.empty()) return {};
  return flat.narrow(0, range.offset, range.Elements()).view(range.shape);
}

FlatParts Within(const FlatParts& parts, int64_t begin, int64_t end) {
  FlatParts found;
  for (const FlatPart& part : parts) {
    const int64_t first = std::max(begin, part.begin);
    const int64_t count = std::min(end, part.begin + part.values.numel()) - first;
    if (count > 0) found.push_back({first, part.values.narrow(0, first - part.begin, count)});
  }
  return found;
}

void FillFromWhole(const NamedTensor& slice, const Tensor& bytes, at::ScalarType type, const FlatParts& parts) {
  const auto size = static_cast<int64_t>(at::elementSize(type));
  const int64_t columns = slice.Columns();
  const Tensor rows = bytes.view({slice.whole[0], -1})
                          .slice(0, slice.first_row, slice.first_row + slice.shape[0])
                          .narrow(1, slice.first_column * size, columns * size);
  for (const FlatPart& held : Within(parts, slice.offset, slice.offset + (rows.size(0) * columns))) {
    const int64_t begin = held.begin - slice.offset;
    const Tensor needed = rows.slice(0, begin / columns, CeilDiv(begin + held.values.numel(), columns));
    // Moved as bytes, and converted on the device.
    const Tensor moved =
        needed.to(held.values.device(), at::kByte, /*non_blocking=*/false, /*copy=*/true, at::MemoryFormat::Contiguous);
    held.values.copy_(moved.view(-1).view(type).narrow(0, begin % columns, held.values.numel()));
  }
}

void FillFromWhole(const NamedTensor& slice, const Tensor& whole, const FlatParts& parts) {
  FillFromWhole(slice, whole.view(-1).view(at::kByte), whole.scalar_type(), parts);
}

Parameter Weights::operator[](const ParameterRange& range) const {
  const auto view = [&](const FlatParts& parts) {
    const FlatParts found = Within(parts, range.offset, range.offset + range.Elements());
    return found.empty() ? Tensor() : found.front().values.view(range.shape);
  };
  return {view(values), view(gradients)};
}

ModelWeights JoinWeights(const Weights& trained, const FlatParts& frozen, const ParameterLayout& layout,
                         const TrainingSettings& training) {
  if (training.lora) return {{frozen}, Adapters{layout, *training.lora, trained}};
  Weights base = trained;
  base.values.insert(base.values.end(), frozen.begin(), frozen.end());
  return {base, std::nullopt};
}

Parameter Adapters::Find(const std::string& name) const {
  const auto found = layout.by_name.find(name);
  return found != layout.by_name.end() ? weights[found->second] : Parameter{};
}

at::Generator KeyedGenerator(at::Device device, uint64_t key) {
  at::Generator generator = at::globalContext().defaultGenerator(device).clone();
  generator.set_current_seed(key);
  return generator;
}

void RandomizeModel(const ParameterTable& table, const FlatParts& parts, uint64_t key) {
  const Tensor& like = parts.front().values;
  const at::Generator generator = KeyedGenerator(like.device(), key);
  for (const FlatPart& part : parts) part.values.zero_();
  for (const auto& [name, slice] : table.by_name) {
    const double mean = slice.shape.size() == 1 && name.ends_with(".weight") ? 1 : 0;
    FillFromWhole(slice, like.new_empty(slice.whole).normal_(mean, kInitialDeviation, generator), parts);
  }
}

// Heads and adapters are drawn on the CPU, so that a job starts from the same weights on any device.
void RandomizeScalarHead(const NamedTensor& head, const FlatParts& parts, uint64_t key) {
  FillFromWhole(head, at::empty(head.whole).normal_(0, kInitialDeviation, KeyedGenerator(at::kCPU, key)), parts);
}

void InitializeAdapters(const ParameterLayout& layout, LoraInit init, const FlatParts& parts, uint64_t key) {
  const at::Generator generator = KeyedGenerator(at::kCPU, key);
  for (const FlatPart& part : parts) part.values.zero_();
  for (const auto& [name, slice] : layout.by_name) {
    if (!name.ends_with(kLoraA)) continue;
    const auto rank = static_cast<double>(slice.whole[0]);
    const auto inputs = static_cast<double>(slice.whole[1]);
    const Tensor whole = at::empty(slice.whole);
    if (init == LoraInit::kXavier) {
      whole.normal_(0, std::sqrt(2 / (rank + inputs)), generator);
    } else {
      whole.uniform_(-1 / std::sqrt(inputs), 1 / std::sqrt(inputs), generator);
    }
    FillFromWhole(slice, whole, parts);
  }
}

}  // namespace reins
