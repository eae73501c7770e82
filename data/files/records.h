#pragma once

// The records of a data file, whatever its format. Failures throw InputError, with the file and the line or row.

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "spec/config/data_source.h"

namespace reins {

inline constexpr size_t kMostRecordBytes = size_t{64} << 20U;

// Takes an object whose strings are UTF-8, the same as one line of JSON if the file has it so, and its line or row from
// 1. Only Parquet and Arrow have binary values.
using RecordSink = std::function<void(const Json& record, std::string_view text, int64_t line)>;

// Decodes a few records. It holds all that it needs, so any thread may call it, at any later time.
using RecordBatch = std::function<void(const RecordSink& sink)>;

class RecordFile {
 public:
  virtual ~RecordFile() = default;

  // Does as little as it can, since only this part is not parallel. Null after the last.
  virtual RecordBatch Next() = 0;
};

struct DataFile {
  std::filesystem::path path;
  FileFormat format = FileFormat::kJson;

  bool IsTable() const { return format == FileFormat::kParquet || format == FileFormat::kArrow; }
};

// The fields that will be read.
struct WantedFields {
  std::vector<std::string> names;   // They tell a CSV file's header from a title above it.
  bool all_others = true;           // If not, a Parquet file's other columns are null where they are large.
  std::vector<std::string> graded;  // Those of them with a ground truth. In CSV, an ambiguous number there is refused.
};

// By the extension, with any of a compressor passed over.
std::optional<FileFormat> FormatOf(const std::filesystem::path& file);

std::unique_ptr<RecordFile> OpenRecords(const DataFile& file, const WantedFields& wanted = {});

}  // namespace reins
