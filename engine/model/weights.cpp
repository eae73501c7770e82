#include "engine/model/weights.h"

#include <cmath>

#include "spec/adapters.h"

namespace reins {
namespace {

constexpr double kInitialDeviation = 0.02;  // Transformers' initializer_range.

}  // namespace

Tensor View(const Tensor& flat, const ParameterRange& range) {
  if (!flat.defined() || range.shape.empty()) return {};
  return flat.narrow(0, range.offset, range.Elements()).view(range.shape);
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

void RandomizeModel(const ParameterTable& table, const Tensor& flat, uint64_t key) {
  const at::Generator generator = KeyedGenerator(flat.device(), key);
  flat.zero_();
  for (const auto& [name, range] : table.by_name) {
    View(flat, range).normal_(name.ends_with("norm.weight") ? 1 : 0, kInitialDeviation, generator);
  }
}

// Heads and adapters are drawn on the CPU, so that a job starts from the same weights on any device.
void RandomizeScalarHead(const Tensor& head, uint64_t key) {
  head.copy_(at::empty(head.sizes()).normal_(0, kInitialDeviation, KeyedGenerator(at::kCPU, key)));
}

void InitializeAdapters(const ParameterLayout& layout, LoraInit init, const Tensor& flat, uint64_t key) {
  const at::Generator generator = KeyedGenerator(at::kCPU, key);
  const Tensor host = at::zeros(flat.sizes());
  for (const auto& [name, range] : layout.by_name) {
    if (!name.ends_with(kLoraA)) continue;
    const auto rank = static_cast<double>(range.shape[0]);
    const auto inputs = static_cast<double>(range.shape[1]);
    if (init == LoraInit::kXavier) {
      View(host, range).normal_(0, std::sqrt(2 / (rank + inputs)), generator);
    } else {
      View(host, range).uniform_(-1 / std::sqrt(inputs), 1 / std::sqrt(inputs), generator);
    }
  }
  flat.copy_(host);
}

}  // namespace reins
