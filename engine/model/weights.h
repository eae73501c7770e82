#pragma once

#include <optional>

#include "engine/kernels/kernels.h"
#include "spec/parameters.h"
#include "spec/settings.h"

namespace reins {

// A range of a flat buffer, in its shape. Undefined if the buffer is, or the range is empty.
Tensor View(const Tensor& flat, const ParameterRange& range);

// A stretch of a flat buffer, for when a rank has only some of it, or has it in several places.
struct FlatPart {
  int64_t begin = 0;
  Tensor values;
};
using FlatParts = std::vector<FlatPart>;

// What the parts have of the elements from `begin` up to `end`.
FlatParts Within(const FlatParts& parts, int64_t begin, int64_t end);

// Sets what the parts have of a slice, from the whole tensor's bytes, which need not be aligned or on their device.
void FillFromWhole(const NamedTensor& slice, const Tensor& bytes, at::ScalarType type, const FlatParts& parts);
void FillFromWhole(const NamedTensor& slice, const Tensor& whole, const FlatParts& parts);

// Parameters as flat buffers, laid out by a ParameterLayout.
struct Weights {
  FlatParts values;     // In the compute type. In neither is a parameter cut in two.
  FlatParts gradients;  // float32, of those that are trained.

  Parameter operator[](const ParameterRange& range) const;
};

struct Adapters {
  const ParameterLayout& layout;
  const LoraSettings& settings;
  Weights weights;

  // Empty if there is none of that name.
  Parameter Find(const std::string& name) const;
};

// All that a decoder computes with.
struct ModelWeights {
  Weights base;
  std::optional<Adapters> adapters;
};

// A model that is trained, or mirrors one that is. `trained` follows `layout`, and `frozen` has the rest of the model.
ModelWeights JoinWeights(const Weights& trained, const FlatParts& frozen, const ParameterLayout& layout,
                         const TrainingSettings& training);

// A generator for `device` whose stream depends on the key alone.
at::Generator KeyedGenerator(at::Device device, uint64_t key);

// These give a fresh start, which is the same under any layout.
void RandomizeModel(const ParameterTable& table, const FlatParts& parts, uint64_t key);
void RandomizeScalarHead(const NamedTensor& head, const FlatParts& parts, uint64_t key);
// A scalar head among them is left at 0.
void InitializeAdapters(const ParameterLayout& layout, LoraInit init, const FlatParts& parts, uint64_t key);

}  // namespace reins
