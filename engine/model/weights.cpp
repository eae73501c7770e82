#include "engine/model/weights.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <map>

#include "base/error.h"
#include "base/safetensors.h"

namespace reins {
namespace {

Tensor View(const Tensor& flat, const ParameterRange& range) {
  if (!flat.defined() || range.shape.empty()) return {};
  return flat.narrow(0, range.offset, range.Elements()).view(range.shape);
}

at::ScalarType TypeOf(const StoredTensor& tensor) {
  static const std::map<std::string, at::ScalarType> types{
      {"BF16", at::kBFloat16}, {"F16", at::kHalf}, {"F32", at::kFloat}};
  const auto found = types.find(tensor.header.dtype);
  if (found == types.end()) {
    throw InputError(absl::StrFormat("%s: %s has type %s; use a model that is not quantized (BF16, F16 or F32)",
                                     tensor.file.string(), tensor.header.name, tensor.header.dtype));
  }
  return found->second;
}

// Ignoring a tensor would silently train another model than the one in the files.
void RefuseUnusedTensors(const std::map<std::string, StoredTensor>& stored, const ParameterTable& table) {
  for (const auto& [name, tensor] : stored) {
    if (table.by_name.contains(name) || name.ends_with("rotary_emb.inv_freq")) continue;
    if (name != "lm_head.weight") {
      throw InputError(absl::StrFormat("%s holds %s, which the model in its config.json does not have",
                                       tensor.file.string(), name));
    }
    if (tensor.bytes != stored.at("model.embed_tokens.weight").bytes) {
      throw InputError(absl::StrFormat("%s: lm_head.weight differs from the embedding, but config.json ties them; use "
                                       "+policy.hf_config_overrides.tie_word_embeddings=false", tensor.file.string()));
    }
  }
}

}  // namespace

Parameter Weights::operator[](const ParameterRange& range) const { return {View(values, range), View(gradients, range)}; }

void LoadWeights(const std::filesystem::path& folder, const ParameterTable& table, const Tensor& flat) {
  const SafetensorsReader reader = SafetensorsReader::OpenModel(folder);
  flat.zero_();
  for (const auto& [name, range] : table.by_name) {
    const auto found = reader.tensors().find(name);
    if (found == reader.tensors().end()) {
      throw InputError(absl::StrFormat("the weights in %s lack %s, which its config.json calls for", folder.string(), name));
    }
    const StoredTensor& tensor = found->second;
    if (tensor.header.shape != range.shape) {
      throw InputError(absl::StrFormat("%s: %s has shape [%s], but config.json calls for [%s]", tensor.file.string(), name,
                                       absl::StrJoin(tensor.header.shape, ", "), absl::StrJoin(range.shape, ", ")));
    }
    // Moved as bytes, since the file need not align them, and converted on the device.
    const Tensor bytes = at::from_blob(const_cast<char*>(tensor.bytes.data()), {std::ssize(tensor.bytes)}, at::kByte);
    const Tensor moved = bytes.to(flat.device(), at::kByte, /*non_blocking=*/false, /*copy=*/true);
    View(flat, range).copy_(moved.view(TypeOf(tensor)).view(range.shape));
  }
  RefuseUnusedTensors(reader.tensors(), table);
}

void RandomizeWeights(const ParameterTable& table, const Tensor& flat) {
  at::Generator generator = at::globalContext().defaultGenerator(flat.device()).clone();
  generator.set_current_seed(0);
  flat.zero_();
  for (const auto& [name, range] : table.by_name) {
    View(flat, range).normal_(name.ends_with("norm.weight") ? 1 : 0, 0.02, generator);
  }
}

void SaveWeights(const std::filesystem::path& folder, const ParameterTable& table, const Tensor& flat) {
  std::vector<TensorHeader> headers;
  headers.reserve(table.by_name.size());
  for (const auto& [name, range] : table.by_name) {
    headers.push_back({name, flat.scalar_type() == at::kBFloat16 ? "BF16" : "F32", range.shape});
  }
  Tensor host;
  WriteModelSafetensors(folder, headers, [&](size_t index) {
    host = View(flat, table.by_name.at(headers[index].name)).cpu();
    return std::string_view(static_cast<const char*>(host.const_data_ptr()), host.nbytes());
  });
}

}  // namespace reins
