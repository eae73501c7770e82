#include "algorithms/supervised/example_data.h"

#include <absl/strings/str_cat.h>

#include "algorithms/algorithm.h"
#include "data/length_limit.h"

namespace reins {
namespace {

void RequireAnExampleThatFits(const ExampleSource& examples, const std::string& use, const JobConfig& config) {
  const auto measure = [&](int64_t index) {
    const Example example = examples.At(index);
    return RowLength{.tokens = example.Length(), .overlong = example.overlong};
  };
  RequireARowThatFits(examples.size(), measure, absl::StrCat(use, config.UsesPairs() ? " pairs" : " conversations"),
                      config.data.max_input_seq_length);
}

}  // namespace

ExampleData::ExampleData(JobData rows, const JobConfig& config, const Model& model)
    : train(std::move(rows.train), model, config) {
  RequireAnExampleThatFits(train, "training", config);
  const ValidationConfig& settings = config.loop.validation;
  rows.named_validation[config.UsesPairs() ? kDefaultSetName : ""] = std::move(rows.validation);
  for (auto& [name, set] : rows.named_validation) {
    if (set.empty()) continue;
    const ExampleSource& examples =
        validation.try_emplace(name, std::move(set), model, config, settings.max_samples.value_or(INT64_MAX))
            .first->second;
    if (settings.Wanted()) RequireAnExampleThatFits(examples, ValidationName(name), config);
  }
}

int64_t ExampleData::ValidationRows() const {
  int64_t rows = 0;
  for (const auto& [name, examples] : validation) rows += examples.size();
  return rows;
}

std::vector<std::string> ExampleData::ValidationSets() const {
  std::vector<std::string> names;
  names.reserve(validation.size());
  for (const auto& [name, examples] : validation) names.push_back(name);
  return names;
}

std::shared_ptr<const OpenedData> OpenExampleData(const JobConfig& config, const Model& model,
                                                  const ProgressSink& /*progress*/) {
  return std::make_shared<ExampleData>(OpenData(config), config, model);
}

}  // namespace reins
