#include "data/files/records.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <dlfcn.h>
#include <fcntl.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/descriptor.h"
#include "base/error.h"
#include "base/parse_json.h"
#include "data/files/file_buffer.h"
#include "data/files/formats.h"
#include "data/files/scratch_file.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr std::array<std::pair<std::string_view, FileFormat>, 11> kExtensions{{
    {".json", FileFormat::kJson},
    {".jsonl", FileFormat::kJson},
    {".ndjson", FileFormat::kJson},
    {".csv", FileFormat::kCsv},
    {".tsv", FileFormat::kCsv},
    {".parquet", FileFormat::kParquet},
    {".pq", FileFormat::kParquet},
    {".arrow", FileFormat::kArrow},
    {".arrows", FileFormat::kArrow},
    {".feather", FileFormat::kArrow},
    {".txt", FileFormat::kText},
}};

// All but gzip are known only so that such a file is refused, and not passed over.
constexpr std::array<std::string_view, 7> kCompressors{".gz", ".gzip", ".zst", ".bz2", ".xz", ".lz4", ".zip"};

decltype(&ReinsOpenTable) LoadTableReader() {
  void* handle = dlopen("reins-arrow.so", RTLD_LAZY | RTLD_LOCAL);  // From the program's RPATH.
  void* entry = handle == nullptr ? nullptr : dlsym(handle, "ReinsOpenTable");
  if (entry == nullptr) {
    throw Error(
        absl::StrCat("cannot load the reader of Parquet and Arrow: ", dlerror(), ". Build with pyarrow installed, ",
                     "keep reins-arrow.so beside reins, and if pyarrow has moved, add its folder to LD_LIBRARY_PATH"));
  }
  return reinterpret_cast<decltype(&ReinsOpenTable)>(entry);
}

std::unique_ptr<RecordFile> OpenTable(const DataFile& file, const WantedFields& wanted) {
  static const auto open_table = LoadTableReader();
  const auto from = [&](int descriptor) {
    return std::unique_ptr<RecordFile>(open_table({file, wanted, descriptor, ParseJson}));
  };
  FileBuffer content(file.path);
  if (!content.gzipped()) return from(Descriptor(open(file.path.c_str(), O_RDONLY | O_CLOEXEC)).get());
  // A table is read from its end.
  const ScratchFile unzipped;
  for (uint64_t size = 0; !content.bytes().empty(); content.Drop(content.bytes().size())) {
    unzipped.Write(size, content.bytes());
    size += content.bytes().size();
  }
  return from(unzipped.descriptor());
}

}  // namespace

std::optional<FileFormat> FormatOf(const fs::path& file) {
  fs::path name = absl::AsciiStrToLower(file.filename().string());
  if (std::ranges::count(kCompressors, name.extension().string()) > 0) name = name.stem();
  for (const auto& [extension, format] : kExtensions) {
    if (name.extension() == extension) return format;
  }
  return std::nullopt;
}

std::unique_ptr<RecordFile> OpenRecords(const DataFile& file, const WantedFields& wanted) {
  if (file.IsTable()) return OpenTable(file, wanted);
  if (file.format == FileFormat::kCsv) return OpenCsv(file.path, wanted);
  return file.format == FileFormat::kJson ? OpenJson(file.path) : OpenText(file.path);
}

}  // namespace reins
