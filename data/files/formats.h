#pragma once

// The readers behind OpenRecords.

#include <memory>

#include "data/files/records.h"

namespace reins {

// JSON Lines, or one array.
std::unique_ptr<RecordFile> OpenJson(const std::filesystem::path& file);

// A record for each line that is not blank, with the one field "text".
std::unique_ptr<RecordFile> OpenText(const std::filesystem::path& file);

std::unique_ptr<RecordFile> OpenCsv(const std::filesystem::path& file, const WantedFields& wanted);

// Arrow's libraries take longer to load than most commands take to run, so their reader is a module beside the program.
struct TableRequest {
  const DataFile& file;
  const WantedFields& wanted;
  int descriptor;  // Of the content, which is not gzipped. It stays the caller's.
  Json (*parse_json)(std::string_view text, const std::string& name);
};

}  // namespace reins

extern "C" [[gnu::visibility("default")]] reins::RecordFile* ReinsOpenTable(const reins::TableRequest& request);
