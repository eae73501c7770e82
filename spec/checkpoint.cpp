#include "spec/checkpoint.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <future>
#include <nlohmann/json.hpp>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/files.h"
#include "base/safetensors.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// A file that this user may not read, or that a lost server holds, may well be whole.
[[noreturn]] void FailReading(const fs::path& file) {
  const int cause = errno;
  const std::string message = absl::StrCat("cannot read ", file.string(), ": ", std::generic_category().message(cause));
  if (cause == ENOENT || cause == ENOTDIR || cause == EISDIR || cause == EIO) throw DamagedCheckpoint(message);
  throw InputError(message);
}

void ReadInPieces(const fs::path& file, const std::function<void(std::string_view)>& take) {
  const int descriptor = open(file.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) FailReading(file);
  const absl::Cleanup closer = [&] { close(descriptor); };
  std::string buffer(size_t{1} << 20, '\0');
  while (const ssize_t count = read(descriptor, buffer.data(), buffer.size())) {
    if (count > 0) {
      take({buffer.data(), static_cast<size_t>(count)});
    } else if (errno != EINTR) {
      FailReading(file);
    }
  }
}

CheckpointFile Measure(const fs::path& folder, const std::string& path) {
  Checksum checksum;
  uint64_t bytes = 0;
  ReadInPieces(folder / path, [&](std::string_view piece) {
    checksum.Add(piece);
    bytes += piece.size();
  });
  return {path, bytes, checksum.Hex()};
}

// A shared file system serves several readers faster than one.
std::vector<CheckpointFile> MeasureAll(const fs::path& folder, std::vector<CheckpointFile> files) {
  constexpr size_t kMostReaders = 8;
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> readers(std::min(files.size(), kMostReaders));
  for (std::future<void>& reader : readers) {
    reader = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < files.size(); i = next++) files[i] = Measure(folder, files[i].path);
    });
  }
  for (std::future<void>& reader : readers) reader.get();
  return files;
}

Manifest ParseManifest(const std::string& text, const fs::path& file) {
  Json content = Json::parse(text, [&](int depth, Json::parse_event_t /*event*/, const Json& /*value*/) {
    constexpr int kMostDepth = 32;
    if (depth > kMostDepth) throw DamagedCheckpoint(file.string() + " is not a manifest: it is nested too deeply");
    return true;
  });
  if (const int64_t version = content.at("format_version"); version > checkpoint::kFormatVersion) {
    throw InputError(absl::StrCat(file.parent_path().string(), " has format ", version, ", from Reins ",
                                  content.value("reins_version", "of a later version"), ". This is Reins ",
                                  REINS_VERSION, ", which reads up to format ", checkpoint::kFormatVersion,
                                  "; use a newer one"));
  }
  const std::string checksum = content.at("checksum");
  content.erase("checksum");
  if (ChecksumOf(content.dump()) != checksum) throw DamagedCheckpoint(file.string() + " does not match its checksum");

  Manifest manifest{.step = content.at("step"), .identity = content.at("identity")};
  for (const Json& entry : content.at("files")) {
    manifest.files.push_back({entry.at("path"), entry.at("bytes"), entry.at("xxh3")});
  }
  return manifest;
}

}  // namespace

Manifest ReadManifest(const fs::path& folder) {
  const fs::path file = folder / checkpoint::kManifest;
  std::string text;
  ReadInPieces(file, [&](std::string_view piece) { text += piece; });
  try {
    return ParseManifest(text, file);
  } catch (const Json::exception& error) {
    throw DamagedCheckpoint(absl::StrCat(file.string(), " is not a manifest: ", error.what()));
  }
}

void VerifyCheckpoint(const fs::path& folder, const Manifest& manifest, std::string_view prefix) {
  std::vector<CheckpointFile> written = manifest.files;
  std::erase_if(written, [&](const CheckpointFile& file) { return !file.path.starts_with(prefix); });
  const std::vector<CheckpointFile> found = MeasureAll(folder, written);
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string name = folder / found[i].path;
    if (found[i].bytes != written[i].bytes) {
      throw DamagedCheckpoint(
          absl::StrCat(name, " has ", found[i].bytes, " bytes, and was written with ", written[i].bytes));
    }
    if (found[i].checksum != written[i].checksum) throw DamagedCheckpoint(name + " does not match its checksum");
  }
}

void SealCheckpoint(const fs::path& folder, Manifest manifest) {
  manifest.files.clear();
  for (const fs::directory_entry& entry : fs::recursive_directory_iterator(folder)) {
    SyncToDisk(entry.path());
    if (!entry.is_directory()) manifest.files.push_back({entry.path().lexically_relative(folder)});
  }
  std::ranges::sort(manifest.files, {}, &CheckpointFile::path);

  Json content{{"format_version", checkpoint::kFormatVersion},
               {"reins_version", REINS_VERSION},
               {"step", manifest.step},
               {"identity", manifest.identity},
               {"files", Json::array()}};
  for (const CheckpointFile& file : MeasureAll(folder, std::move(manifest.files))) {
    content["files"].push_back({{"path", file.path}, {"bytes", file.bytes}, {"xxh3", file.checksum}});
  }
  const std::string checksum = ChecksumOf(content.dump());
  content["checksum"] = checksum;
  WriteFileDurably(folder / checkpoint::kManifest, content.dump(2) + "\n");
}

std::map<int64_t, fs::path> ListCheckpoints(const fs::path& checkpoint_dir) {
  const std::string prefix = "step_";
  std::map<int64_t, fs::path> checkpoints;
  std::error_code cause;
  for (const fs::directory_entry& entry : fs::directory_iterator(checkpoint_dir, cause)) {
    const std::string name = entry.path().filename();
    int64_t step = 0;
    if (name.starts_with(prefix) && absl::SimpleAtoi(name.substr(prefix.size()), &step) && step >= 0 &&
        name == absl::StrCat(prefix, step)) {
      checkpoints.emplace(step, entry.path());
    }
  }
  if (cause && cause != std::errc::no_such_file_or_directory) {
    throw InputError(absl::StrCat("cannot list ", checkpoint_dir.string(), ": ", cause.message()));
  }
  return checkpoints;
}

std::string WeightsFingerprint(const fs::path& model_folder) {
  constexpr size_t kPiece = 16384;
  const SafetensorsReader weights = SafetensorsReader::OpenModel(model_folder);
  Checksum checksum;
  for (const auto& [name, tensor] : weights.tensors()) {
    checksum.Add(absl::StrCat(name, " ", tensor.header.dtype, " ", absl::StrJoin(tensor.header.shape, "x"), "\n"));
    const size_t last = tensor.bytes.size() - std::min(kPiece, tensor.bytes.size());
    for (const size_t start : {size_t{0}, last / 2, last}) checksum.Add(tensor.bytes.substr(start, kPiece));
  }
  return checksum.Hex();
}

}  // namespace reins
