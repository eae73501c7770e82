#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string_view>

#include "base/json.h"

namespace reins {

// Takes a JSON object, its text, and its line from 1.
using RecordSink = std::function<void(const Json& record, std::string_view text, int64_t line)>;

// Reads the records of a data file, in the format that its extension names: JSON Lines, or one JSON array.
// Throws InputError, with the file and line.
void ReadRecords(const std::filesystem::path& file, const RecordSink& sink);

}  // namespace reins
