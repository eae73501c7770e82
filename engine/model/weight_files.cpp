#include "engine/model/weight_files.h"

#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <map>

#include "base/error.h"
#include "base/pulse.h"
#include "base/safetensors.h"

namespace reins {
namespace {

using StoredTensors = std::map<std::string, StoredTensor>;

// Bounds what gathering a tensor takes on the device.
constexpr int64_t kElementsAtOnce = int64_t{1} << 24;

// Some rows of a whole tensor, in float32, with zeros for all that this rank lacks or is not the first to have.
Tensor OwnElements(const NamedTensor& slice, const Slicing& slicing, const FlatParts& parts, int64_t begin,
                   int64_t end) {
  const at::TensorOptions wide = parts.front().values.options().dtype(at::kFloat);
  const int64_t first = std::max(begin, slice.first_row);
  const int64_t rows = std::min(end, slice.first_row + slice.shape[0]) - first;
  Tensor whole = at::zeros({end - begin, slice.WholeColumns()}, wide);
  if (rows <= 0 || slicing.member % slice.copies != 0) return whole;

  const int64_t offset = slice.offset + ((first - slice.first_row) * slice.Columns());
  const Tensor place = whole.narrow(0, first - begin, rows).narrow(1, slice.first_column, slice.Columns());
  const Tensor own = place.contiguous();
  for (const FlatPart& held : Within(parts, offset, offset + own.numel())) {
    own.view(-1).narrow(0, held.begin - offset, held.values.numel()).copy_(held.values);
  }
  place.copy_(own);
  return whole;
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

void CopyExactly(const std::filesystem::path& folder, const StoredTensors& stored,
                 const std::map<std::string, NamedTensor>& wanted, const FlatParts& parts) {
  for (const FlatPart& part : parts) part.values.zero_();
  for (const auto& [name, slice] : wanted) {
    const auto found = stored.find(name);
    if (found == stored.end()) {
      throw InputError(absl::StrFormat("the weights in %s lack %s, which the config calls for", folder.string(), name));
    }
    const StoredTensor& tensor = found->second;
    if (tensor.header.shape != slice.whole) {
      throw InputError(absl::StrFormat("%s: %s has shape [%s], but the config calls for [%s]", tensor.file.string(),
                                       name, absl::StrJoin(tensor.header.shape, ", "),
                                       absl::StrJoin(slice.whole, ", ")));
    }
    const Tensor bytes = at::from_blob(const_cast<char*>(tensor.bytes.data()), {std::ssize(tensor.bytes)}, at::kByte);
    FillFromWhole(slice, bytes, TypeOf(tensor), parts);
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
void DropTiedHead(StoredTensors& stored, const std::string& embedding_name) {
  const auto head = stored.find("lm_head.weight");
  const auto embedding = stored.find(embedding_name);
  if (head == stored.end() || embedding == stored.end()) return;
  if (head->second.bytes != embedding->second.bytes) {
    throw InputError(
        absl::StrFormat("%s: lm_head.weight differs from the embedding, but config.json ties them; use "
                        "+policy.hf_config_overrides.tie_word_embeddings=false",
                        head->second.file.string()));
  }
  stored.erase(head);
}

std::vector<TensorHeader> HeadersOf(const ParameterLayout& layout) {
  std::vector<TensorHeader> headers;
  headers.reserve(layout.by_name.size());
  for (const auto& [name, slice] : layout.by_name) headers.push_back({name, "F32", slice.whole});
  return headers;
}

// Where each tensor is in this rank's host memory, and then the end.
std::vector<int64_t> HostStarts(const std::vector<TensorHeader>& headers, const ShardPlan& plan, const Group& ranks) {
  std::vector<int64_t> starts{0};
  for (size_t i = 0; i < headers.size(); ++i) {
    starts.push_back(starts.back() + (plan.WriterOf(i) == ranks.rank() ? c10::multiply_integers(headers[i].shape) : 0));
  }
  return starts;
}

}  // namespace

void LoadTensors(const std::filesystem::path& folder, const ParameterLayout& layout, const FlatParts& parts) {
  CopyExactly(folder, SafetensorsReader::OpenModel(folder).tensors(), layout.by_name, parts);
}

void LoadModel(const std::optional<std::filesystem::path>& folder, const ParameterTable& table, const FlatParts& parts,
               uint64_t key) {
  if (!folder) {
    RandomizeModel(table, parts, key);
    return;
  }
  const SafetensorsReader reader = SafetensorsReader::OpenModel(*folder);
  StoredTensors stored = reader.tensors();
  std::map<std::string, NamedTensor> wanted = table.by_name;
  std::erase_if(stored, [](const auto& entry) { return entry.first.ends_with("rotary_emb.inv_freq"); });
  if (wanted.contains(kScalarHead)) stored.erase("lm_head.weight");
  if (!wanted.contains("lm_head.weight")) DropTiedHead(stored, table.embedding_name);
  const bool new_head = !stored.contains(kScalarHead) && wanted.erase(kScalarHead) > 0;

  CopyExactly(*folder, stored, wanted, parts);
  if (new_head) RandomizeScalarHead(table.by_name.at(kScalarHead), parts, key);
}

FlatParts LoadFrozen(const std::optional<std::filesystem::path>& folder, const ParameterTable& table,
                     const std::optional<TrainingSettings>& training, const at::TensorOptions& options, uint64_t key) {
  int64_t begin = 0;
  if (training && !training->lora) {
    if (!table.tower || !training->freeze_vision_tower) return {};
    begin = table.tower->begin;
  }
  const FlatParts frozen{{begin, at::empty({table.elements - begin}, options)}};
  LoadModel(folder, table, frozen, key);
  return frozen;
}

int64_t HostFloatsForSaving(const ParameterLayout& layout, const Group& ranks) {
  const std::vector<TensorHeader> headers = HeadersOf(layout);
  return std::max<int64_t>(HostStarts(headers, ShardPlan(headers, ranks.size()), ranks).back(), 1);
}

std::function<void(const std::filesystem::path&)> GatherForSaving(const ParameterLayout& layout, const FlatParts& parts,
                                                                  const Group& ranks, const Tensor& into) {
  const std::vector<TensorHeader> headers = HeadersOf(layout);
  const ShardPlan plan(headers, ranks.size());
  const std::vector<int64_t> starts = HostStarts(headers, plan, ranks);
  const Tensor host = into.defined() ? into : at::empty({starts.back()});
  for (size_t i = 0; i < headers.size(); ++i) {
    const NamedTensor& slice = layout.by_name.at(headers[i].name);
    const int64_t columns = slice.WholeColumns();
    const int64_t step = std::max<int64_t>(kElementsAtOnce / columns, 1);
    for (int64_t row = 0; row < slice.whole[0]; row += step) {
      const Tensor rows = OwnElements(slice, layout.slicing, parts, row, std::min(row + step, slice.whole[0]));
      // All other ranks have zeros wherever one has a value. As whole numbers, even a negative zero survives the sum.
      ranks.SumOnto(plan.WriterOf(i), rows.view(at::kInt));
      if (plan.WriterOf(i) == ranks.rank())
        host.narrow(0, starts[i] + (row * columns), rows.numel()).copy_(rows.flatten());
    }
    Pulse();
  }
  return [plan, starts, host, rank = ranks.rank()](const std::filesystem::path& folder) {
    std::filesystem::create_directories(folder);
    plan.Write(folder, rank, [&](size_t i) {
      return std::string_view(reinterpret_cast<const char*>(host.const_data_ptr<float>() + starts[i]),
                              (starts[i + 1] - starts[i]) * sizeof(float));
    });
  };
}

}  // namespace reins
