#pragma once

#include <memory>

#include "data/sets/row_reader.h"
#include "data/sets/row_table.h"

namespace reins {

// Checks every row of an entry's files, on all cores. Of several bad rows, the first is thrown, as InputError.
std::shared_ptr<const RowTable> ReadFileRows(const RowRules& rules, const RowSource& source);

}  // namespace reins
