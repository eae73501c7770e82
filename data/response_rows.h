#pragma once

#include <vector>

#include "data/dataset.h"

namespace reins {

// The rows of an entry's data_path. Each has a question under input_key and an answer under output_key, or a
// conversation under "messages" that ends with the answer. Throws InputError, with the file, line and field.
std::vector<Row> ReadResponseRows(const DatasetConfig& entry);

// The same, keeping of each answer what follows "####".
std::vector<Row> ReadGsm8kRows(const DatasetConfig& entry);

}  // namespace reins
