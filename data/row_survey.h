#pragma once

#include <cstdint>

#include "data/example_source.h"
#include "data/prompt_source.h"

namespace reins {

struct RowSurvey {
  int64_t rows = 0;
  int64_t overlong = 0;
  size_t most_tokens = 0;
  int64_t images = 0;  // These two: of the rows that are not over-long.
  int64_t tiles = 0;
};

// Tokenises the first `rows` and decodes their images, a few at a time on several cores. The first row that would fail
// in training throws InputError, with its location.
RowSurvey SurveyRows(const PromptSource& source, int64_t rows);
RowSurvey SurveyRows(const ExampleSource& source, int64_t rows);

}  // namespace reins
