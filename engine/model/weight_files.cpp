#include "engine/model/weight_files.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <map>

#include "base/error.h"
#include "base/pulse.h"
#include "base/safetensors.h"
#include "engine/model/weights.h"

namespace reins {
namespace {

using StoredTensors = std::map<std::string, StoredTensor>;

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

void CopyExactly(const std::filesystem::path& folder, const StoredTensors& stored,
                 const std::map<std::string, ParameterRange>& wanted, const Tensor& flat) {
  flat.zero_();
  for (const auto& [name, range] : wanted) {
    const auto found = stored.find(name);
    if (found == stored.end()) {
      throw InputError(absl::StrFormat("the weights in %s lack %s, which the config calls for", folder.string(), name));
    }
    const StoredTensor& tensor = found->second;
    if (tensor.header.shape != range.shape) {
      throw InputError(absl::StrFormat("%s: %s has shape [%s], but the config calls for [%s]", tensor.file.string(),
                                       name, absl::StrJoin(tensor.header.shape, ", "),
                                       absl::StrJoin(range.shape, ", ")));
    }
    // Moved as bytes, since the file need not align them, and converted on the device.
    const Tensor bytes = at::from_blob(const_cast<char*>(tensor.bytes.data()), {std::ssize(tensor.bytes)}, at::kByte);
    const Tensor moved = bytes.to(flat.device(), at::kByte, /*non_blocking=*/false, /*copy=*/true);
    View(flat, range).copy_(moved.view(TypeOf(tensor)).view(range.shape));
    Pulse();
  }
  // Ignoring a tensor would silently train another model than the one in the files.
  for (const auto& [name, tensor] : stored) {
    if (wanted.contains(name)) continue;
    throw InputError(
        absl::StrFormat("%s holds %s, which the model in the config does not have", tensor.file.string(), name));
  }
}

// Many tied models store the embedding a second time, as the head.
void DropTiedHead(StoredTensors& stored) {
  const auto head = stored.find("lm_head.weight");
  const auto embedding = stored.find("model.embed_tokens.weight");
  if (head == stored.end() || embedding == stored.end()) return;
  if (head->second.bytes != embedding->second.bytes) {
    throw InputError(
        absl::StrFormat("%s: lm_head.weight differs from the embedding, but config.json ties them; use "
                        "+policy.hf_config_overrides.tie_word_embeddings=false",
                        head->second.file.string()));
  }
  stored.erase(head);
}

}  // namespace

void LoadTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const Tensor& flat) {
  CopyExactly(folder, SafetensorsReader::OpenModel(folder).tensors(), layout.by_name, flat);
}

Tensor LoadModel(const std::optional<std::filesystem::path>& folder, const ParameterTable& table,
                 const at::TensorOptions& options, uint64_t key) {
  Tensor flat = at::empty({table.elements}, options);
  if (!folder) {
    RandomizeModel(table, flat, key);
    return flat;
  }
  const SafetensorsReader reader = SafetensorsReader::OpenModel(*folder);
  StoredTensors stored = reader.tensors();
  std::map<std::string, ParameterRange> wanted = table.by_name;
  std::erase_if(stored, [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
  if (wanted.contains(kScalarHead)) stored.erase("lm_head.weight");
  if (!wanted.contains("lm_head.weight")) DropTiedHead(stored);
  const bool new_head = !stored.contains(kScalarHead) && wanted.erase(kScalarHead) > 0;

  CopyExactly(*folder, stored, wanted, flat);
  if (new_head) RandomizeScalarHead(View(flat, table.head.weight), key);
  return flat;
}

void SaveTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const Tensor& flat) {
  std::vector<TensorHeader> headers;
  headers.reserve(layout.by_name.size());
  for (const auto& [name, range] : layout.by_name) headers.push_back({name, "F32", range.shape});
  std::filesystem::create_directories(folder);
  Tensor host;
  WriteModelSafetensors(folder, headers, [&](size_t index) {
    host = View(flat, layout.by_name.at(headers[index].name)).cpu();
    return std::string_view(reinterpret_cast<const char*>(host.const_data_ptr<float>()), host.nbytes());
  });
}

}  // namespace reins
