#pragma once

#include <filesystem>
#include <vector>

#include "data/files/records.h"
#include "spec/config/data_source.h"

namespace reins {

// The files of an entry, in order, on this machine: those of the hub and of URLs are downloaded unless they are cached.
// There is at least one. Throws InputError, or Error if a download fails.
std::vector<DataFile> LocateFiles(const DataSource& source);

// Only those that are downloaded. The others need not be on this machine.
std::vector<std::filesystem::path> FetchRemoteFiles(const DataSource& source);

}  // namespace reins
