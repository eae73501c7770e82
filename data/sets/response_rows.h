#pragma once

// Files whose rows have one answer. These throw InputError, with the file, line and field.

#include <vector>

#include "data/sets/dataset.h"

namespace reins {

// Each row has a question under input_key and an answer under output_key, or a conversation under "messages" that ends
// with the answer.
std::vector<Row> ReadResponseRows(const DatasetConfig& entry, RowUse use);

// The same, keeping of each answer what follows "####".
std::vector<Row> ReadGsm8kRows(const DatasetConfig& entry, RowUse use);

// Each row has a conversation under chat_key that ends with the answer, and perhaps a system prompt and tools.
std::vector<Row> ReadOpenAiRows(const DatasetConfig& entry, RowUse use);

}  // namespace reins
