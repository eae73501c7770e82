#include "base/safetensors.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <set>
#include <span>
#include <system_error>

#include "base/error.h"
#include "base/files.h"
#include "base/parse_json.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

static_assert(std::endian::native == std::endian::little, "safetensors files are little-endian");

constexpr const char* kSingleFile = "model.safetensors";
constexpr const char* kIndexFile = "model.safetensors.index.json";
constexpr const char* kMetadataKey = "__metadata__";
constexpr size_t kLengthBytes = sizeof(uint64_t);
constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.

// Null for an unknown type, a negative extent or a size that overflows.
std::optional<int64_t> ByteCount(const TensorHeader& header) {
  static const std::map<std::string, int64_t> kElementBytes = {
      {"BOOL", 1}, {"U8", 1},  {"I8", 1},  {"F8_E5M2", 1}, {"F8_E4M3", 1}, {"F8_E8M0", 1},
      {"I16", 2},  {"U16", 2}, {"F16", 2}, {"BF16", 2},    {"I32", 4},     {"U32", 4},
      {"F32", 4},  {"I64", 8}, {"U64", 8}, {"F64", 8},     {"C64", 8}};
  const auto element = kElementBytes.find(header.dtype);
  if (element == kElementBytes.end()) return std::nullopt;
  int64_t bytes = element->second;
  for (const int64_t extent : header.shape) {
    if (extent < 0 || __builtin_mul_overflow(bytes, extent, &bytes)) return std::nullopt;
  }
  return bytes;
}

int64_t ByteCountToWrite(const TensorHeader& header) {
  const int64_t bytes = ByteCount(header).value_or(-1);
  REINS_CHECK(bytes >= 0);
  return bytes;
}

[[noreturn]] void FailDamaged(const fs::path& file, const std::string& problem) {
  throw InputError(absl::StrCat(file.string(), " is damaged or is not a safetensors file: ", problem,
                                ". Copy or download it again"));
}

struct MappedFile {
  std::shared_ptr<void> owner;
  std::string_view bytes;
};

MappedFile Map(const fs::path& file) {
  const auto unreadable = [&](const std::error_code& error) {
    return InputError(absl::StrCat("cannot read ", file.string(), ": ", error.message()));
  };
  std::error_code error;
  const size_t size = fs::file_size(file, error);
  if (error) throw unreadable(error);
  if (size < kLengthBytes) FailDamaged(file, absl::StrCat("it has only ", size, " bytes"));
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) throw unreadable({errno, std::generic_category()});
  void* address = mmap(nullptr, size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  error.assign(errno, std::generic_category());
  close(descriptor);
  if (address == MAP_FAILED) throw unreadable(error);
  return {std::shared_ptr<void>(address, [size](void* mapped) { munmap(mapped, size); }),
          {static_cast<const char*>(address), size}};
}

std::vector<int64_t> Counts(const Json& list, const fs::path& file) {
  std::vector<int64_t> counts;
  for (const Json& item : list.get_ref<const Json::array_t&>()) {
    if (!item.is_number_unsigned() || item.get<int64_t>() < 0) FailDamaged(file, "a size or offset is not a count");
    counts.push_back(item.get<int64_t>());
  }
  return counts;
}

StoredTensor ParseTensor(const std::string& name, const Json& entry, std::string_view data, const fs::path& file) {
  TensorHeader header{name, entry.at("dtype").get<std::string>(), Counts(entry.at("shape"), file)};
  const std::optional<int64_t> size = ByteCount(header);
  if (!size) {
    throw InputError(absl::StrCat(file.string(), ": ", name, " has an impossible shape, or a type (", header.dtype,
                                  ") that Reins cannot read. Use weights in BF16, F16 or F32"));
  }
  const std::vector<int64_t> offsets = Counts(entry.at("data_offsets"), file);
  if (offsets.size() != 2 || offsets[1] - offsets[0] != *size) {
    FailDamaged(file, absl::StrCat("the offsets of ", name, " do not match its shape"));
  }
  if (offsets[1] > std::ssize(data)) FailDamaged(file, absl::StrCat("it is cut short, before the end of ", name));
  return {std::move(header), data.substr(offsets[0], *size), file};
}

Json ParseHeader(std::string_view text, const fs::path& file) {
  try {
    return ParseJson(text, "its header");
  } catch (const InputError& error) {
    FailDamaged(file, error.what());
  }
}

std::vector<StoredTensor> ParseTensors(std::string_view bytes, const fs::path& file) {
  if (bytes.starts_with("version https://git-lfs")) {
    throw InputError(file.string() + " is a Git LFS pointer, not the weights. Run `git lfs pull` in its folder");
  }
  uint64_t header_bytes = 0;
  std::memcpy(&header_bytes, bytes.data(), kLengthBytes);
  bytes.remove_prefix(kLengthBytes);
  if (header_bytes > std::min<uint64_t>(kMaxHeaderBytes, bytes.size())) {
    FailDamaged(file, absl::StrCat("its header claims ", header_bytes, " bytes"));
  }
  const std::string_view data = bytes.substr(header_bytes);

  std::vector<StoredTensor> tensors;
  const Json header = ParseHeader(bytes.substr(0, header_bytes), file);
  try {
    for (const auto& [name, entry] : header.get_ref<const Json::object_t&>()) {
      if (name != kMetadataKey) tensors.push_back(ParseTensor(name, entry, data, file));
    }
  } catch (const Json::exception& error) {
    FailDamaged(file, error.what());
  }

  std::ranges::sort(tensors, {}, [](const StoredTensor& t) { return std::pair(t.bytes.begin(), t.bytes.end()); });
  std::string_view::iterator next = data.begin();
  for (const StoredTensor& tensor : tensors) {
    if (tensor.bytes.begin() != next) FailDamaged(file, tensor.header.name + " follows a gap or overlaps a tensor");
    next = tensor.bytes.end();
  }
  if (next != data.end()) FailDamaged(file, "it goes on after its last tensor");
  return tensors;
}

// The shard of each tensor.
std::map<std::string, std::string> ReadIndex(const fs::path& index) {
  try {
    return ReadJson(index).at("weight_map").get<std::map<std::string, std::string>>();
  } catch (const Json::exception& error) {
    throw InputError(absl::StrCat(index.string(), " needs a weight_map from tensor names to files: ", error.what()));
  }
}

// Writes headers [begin, end). Not with Json, which scans for each key: a model may have a hundred thousand tensors.
void WriteShard(const fs::path& file, const std::vector<TensorHeader>& headers, size_t begin, size_t end,
                const TensorBytes& bytes) {
  nlohmann::json header = {{kMetadataKey, {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorHeader& tensor : std::span(headers).subspan(begin, end - begin)) {
    REINS_CHECK(!header.contains(tensor.name));
    const int64_t next = offset + ByteCountToWrite(tensor);
    header[tensor.name] = {{"dtype", tensor.dtype}, {"shape", tensor.shape}, {"data_offsets", {offset, next}}};
    offset = next;
  }
  std::string text = header.dump();
  text.append(-text.size() % kLengthBytes, ' ');  // Aligns the data.
  const uint64_t length = text.size();

  DurableFile output(file);
  output.Append({reinterpret_cast<const char*>(&length), kLengthBytes});
  output.Append(text);
  for (size_t i = begin; i < end; ++i) {
    const std::string_view tensor = bytes(i);
    REINS_CHECK(std::ssize(tensor) == ByteCountToWrite(headers[i]));
    output.Append(tensor);
  }
  output.Commit();
}

}  // namespace

SafetensorsReader::SafetensorsReader(const std::vector<fs::path>& files) {
  for (const fs::path& file : files) {
    const MappedFile mapped = Map(file);
    mappings_.push_back(mapped.owner);
    for (const StoredTensor& tensor : ParseTensors(mapped.bytes, file)) {
      const auto [earlier, added] = tensors_.emplace(tensor.header.name, tensor);
      if (!added) {
        throw InputError(absl::StrCat(tensor.header.name, " is in both ", earlier->second.file.string(), " and ",
                                      file.string(), ". Copy or download the model again"));
      }
    }
  }
}

SafetensorsReader SafetensorsReader::OpenModel(const fs::path& folder) {
  if (fs::exists(folder / kSingleFile)) return SafetensorsReader({folder / kSingleFile});
  const fs::path index = folder / kIndexFile;
  if (!fs::exists(index)) {
    throw InputError(absl::StrCat(folder.string(), " has neither ", kSingleFile, " nor ", kIndexFile,
                                  ". Reins reads weights only as safetensors, which save_pretrained writes"));
  }
  const std::map<std::string, std::string> shard_of = ReadIndex(index);
  std::set<fs::path> shards;
  for (const auto& [name, shard] : shard_of) {
    // By name, not by where links lead: the files of a Hugging Face cache are links out of their folder.
    if (shard.find_first_of(std::string_view("/\0", 2)) != std::string::npos) {
      throw InputError(absl::StrCat(index.string(), " names the shard ", shard, ", which is not a file beside it"));
    }
    shards.insert(folder / shard);
  }
  SafetensorsReader reader(std::vector<fs::path>(shards.begin(), shards.end()));
  for (const auto& [name, shard] : shard_of) {
    if (!reader.tensors_.contains(name)) {
      throw InputError(absl::StrCat(index.string(), " lists ", name, ", which ", shard, " does not hold"));
    }
  }
  return reader;
}

void WriteSafetensors(const fs::path& file, const std::vector<TensorHeader>& headers, const TensorBytes& bytes) {
  WriteShard(file, headers, 0, headers.size(), bytes);
}

void WriteModelSafetensors(const fs::path& folder, const std::vector<TensorHeader>& headers, const TensorBytes& bytes,
                           int64_t shard_bytes) {
  ShardPlan(headers, 1, shard_bytes).Write(folder, 0, bytes);
}

ShardPlan::ShardPlan(std::vector<TensorHeader> headers, int64_t writers, int64_t shard_bytes)
    : headers_(std::move(headers)) {
  for (const TensorHeader& header : headers_) total_bytes_ += ByteCountToWrite(header);
  const int64_t file_bytes = std::min(shard_bytes, (total_bytes_ / writers) + 1);
  std::vector<int64_t> loads(writers);
  int64_t in_file = 0;
  writers_.push_back(0);
  for (size_t i = 0; i < headers_.size(); ++i) {
    const int64_t size = ByteCountToWrite(headers_[i]);
    if (i > 0 && in_file + size > file_bytes) {
      starts_.push_back(i);
      writers_.push_back(std::ranges::min_element(loads) - loads.begin());
      in_file = 0;
    }
    in_file += size;
    loads[writers_.back()] += size;
  }
  starts_.push_back(headers_.size());
}

int64_t ShardPlan::WriterOf(size_t tensor) const {
  return writers_.at(std::ranges::upper_bound(starts_, tensor) - starts_.begin() - 1);
}

void ShardPlan::Write(const fs::path& folder, int64_t writer, const TensorBytes& bytes) const {
  const size_t files = writers_.size();
  nlohmann::json index = {{"metadata", {{"total_size", total_bytes_}}}};
  for (size_t file = 0; file < files; ++file) {
    const std::string name =
        files == 1 ? kSingleFile : absl::StrFormat("model-%05d-of-%05d.safetensors", file + 1, files);
    if (writers_[file] == writer) WriteShard(folder / name, headers_, starts_[file], starts_[file + 1], bytes);
    for (size_t i = starts_[file]; i < starts_[file + 1]; ++i) index["weight_map"][headers_[i].name] = name;
  }
  if (files > 1 && writer == 0) WriteFileDurably(folder / kIndexFile, index.dump(2) + "\n");
}

}  // namespace reins
