#pragma once

// Files whose rows have one answer. These throw InputError, with the file, line and field.

#include <string>
#include <vector>

#include "data/sets/row_reader.h"

namespace reins {

// A question under input_key and an answer under output_key, or a conversation under "messages" that ends with the
// answer. Where those keys are left at their defaults, the names that veRL and TRL use will do too.
NewRow ReadResponseRow(const RowReader& reader);

// All that it may read, and those of them that may hold the answer.
std::vector<std::string> ResponseFields(const RowRules& rules);
std::vector<std::string> AnswerFields(const RowRules& rules);

// The same, keeping of the answer what follows "####".
NewRow ReadGsm8kRow(const RowReader& reader);

// A conversation under chat_key that ends with the answer, and perhaps a system prompt.
NewRow ReadOpenAiRow(const RowReader& reader);

}  // namespace reins
