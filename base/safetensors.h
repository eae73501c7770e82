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

inline constexpr int64_t kShardBytes = 5'000'000'000;

// Both write durably, and ask for one tensor at a time, in order.
void WriteSafetensors(const std::filesystem::path& file, const std::vector<TensorHeader>& headers,
                      const TensorBytes& bytes);
// The layout that OpenModel reads, sharded with an index past `shard_bytes`.
void WriteModelSafetensors(const std::filesystem::path& folder, const std::vector<TensorHeader>& headers,
                           const TensorBytes& bytes, int64_t shard_bytes = kShardBytes);

// The same, for several writers who each write files of their own into one folder, and about as many bytes.
class ShardPlan {
 public:
  ShardPlan(std::vector<TensorHeader> headers, int64_t writers, int64_t shard_bytes = kShardBytes);

  const std::vector<TensorHeader>& headers() const { return headers_; }
  int64_t WriterOf(size_t tensor) const;
  void Write(const std::filesystem::path& folder, int64_t writer, const TensorBytes& bytes) const;

 private:
  std::vector<TensorHeader> headers_;
  std::vector<size_t> starts_{0};  // Of each file's tensors, and then the end.
  std::vector<int64_t> writers_;   // By file.
  int64_t total_bytes_ = 0;
};

}  // namespace reins
