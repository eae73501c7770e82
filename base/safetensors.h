#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace reins {

struct TensorHeader {
  std::string name;
  std::string dtype;  // As the format spells it: "BF16", "F16", "F32", ...
  std::vector<int64_t> shape;
};

struct StoredTensor {
  TensorHeader header;
  std::string_view bytes;  // Not necessarily aligned.
  std::filesystem::path file;
};

// The tensors of memory-mapped safetensors files. A damaged or cut file throws InputError, naming it.
class SafetensorsReader {
 public:
  explicit SafetensorsReader(const std::vector<std::filesystem::path>& files);

  // A Hugging Face folder: model.safetensors, or the shards in model.safetensors.index.json.
  static SafetensorsReader OpenModel(const std::filesystem::path& folder);

  // The bytes live as long as this reader.
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

 private:
  std::vector<std::shared_ptr<void>> mappings_;
  std::map<std::string, StoredTensor> tensors_;
};

// Gives the bytes of the tensor at an index. They need live only until the next call.
using TensorBytes = std::function<std::string_view(size_t index)>;

// Both write durably, and ask for one tensor at a time, in order.
void WriteSafetensors(const std::filesystem::path& file, const std::vector<TensorHeader>& headers,
                      const TensorBytes& bytes);
// The layout that OpenModel reads, sharded with an index past `shard_bytes`.
void WriteModelSafetensors(const std::filesystem::path& folder, const std::vector<TensorHeader>& headers,
                           const TensorBytes& bytes, int64_t shard_bytes = 5'000'000'000);

}  // namespace reins
