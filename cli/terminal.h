#pragma once

// Text for people at a terminal. Anyone who may submit a job chooses its name and much of its log, so whatever comes
// from a controller is printed through these.

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "base/printable.h"

namespace reins {

// Printable, and cut with "..." if it is wider.
std::string Shortened(std::string_view text, size_t columns);

// Makes each cell printable, and aligns them. Each row ends with a newline.
std::string FormatTable(std::vector<std::vector<std::string>> rows);

// These take seconds since 1970. "2027-01-02 15:04:05" in the local zone, and "3 min ago".
std::string LocalTime(double time);
std::string Ago(double time);

}  // namespace reins
