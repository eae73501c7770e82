#include "data/row_survey.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <numeric>

#include "base/error.h"
#include "base/parallel.h"
#include "data/images/image_file.h"

namespace reins {
namespace {

size_t Length(const Prompt& prompt) { return prompt.tokens.size(); }
size_t Length(const Example& example) { return example.Length(); }

void DecodeImages(const Row& row) {
  for (size_t i = 0; i < row.images.size(); ++i) {
    try {
      DecodeImage(*row.images[i]);
    } catch (const InputError& error) {
      throw InputError(absl::StrCat(row.Location(), ": image ", i + 1, " ", error.what()));
    }
  }
}

template <typename Source>
RowSurvey Survey(const Source& source, int64_t rows) {
  constexpr int64_t kRowsAtOnce = 256;
  RowSurvey survey;
  while (survey.rows < rows) {
    std::vector<int64_t> indices(std::min(kRowsAtOnce, rows - survey.rows));
    std::iota(indices.begin(), indices.end(), survey.rows);
    const auto samples = source.At(indices);
    ForEachInParallel(samples.size(), [&](size_t i) { DecodeImages(*samples[i].row); });
    for (const auto& sample : samples) {
      ++survey.rows;
      survey.overlong += sample.overlong ? 1 : 0;
      survey.most_tokens = std::max(survey.most_tokens, Length(sample));
      survey.images += std::ssize(sample.images);
      for (const Image& image : sample.images) survey.tiles += image.tiles;
    }
  }
  return survey;
}

}  // namespace

RowSurvey SurveyRows(const PromptSource& source, int64_t rows) { return Survey(source, rows); }
RowSurvey SurveyRows(const ExampleSource& source, int64_t rows) { return Survey(source, rows); }

}  // namespace reins
