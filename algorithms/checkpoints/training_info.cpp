#include "algorithms/checkpoints/training_info.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <nlohmann/json.hpp>

#include "base/files.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

// JSON has no NaN, so such a value was written as null.
Metrics NumbersOf(const Json& map) {
  Metrics numbers;
  for (const auto& [name, value] : map.items()) {
    if (value.is_number()) numbers[name] = value;
  }
  return numbers;
}

Json NemoRlFields(const TrainingInfo& info, const JobConfig& config, const DataCursor::Settings& data) {
  const int64_t batches = info.position.rows / data.rows_per_batch;
  Json fields = config.Generates()
                    ? Json{{"current_epoch", info.position.epoch}, {"current_step", batches}}
                    : Json{{"epoch", info.position.epoch}, {"step", batches % (data.rows / data.rows_per_batch)}};
  for (const auto& [name, value] : info.validation) {
    if (name == "validation/accuracy") fields["val_reward"] = value;
    if (name.starts_with("validation-")) fields[absl::StrReplaceAll(name, {{"/", "_"}})] = value;
  }
  return fields;
}

}  // namespace

void WriteTrainingInfo(const TrainingInfo& info, const JobConfig& config, const DataCursor::Settings& data,
                       const std::filesystem::path& checkpoint_folder) {
  Json content{{"total_steps", info.total_steps},
               {"consumed_samples", info.consumed_samples},
               {"total_valid_tokens", info.total_valid_tokens},
               {"data_position", {{"epoch", info.position.epoch}, {"rows", info.position.rows}}},
               {"validation", info.validation}};
  content.update(NemoRlFields(info, config, data));
  content.update(Json(info.ranking));
  WriteJson(checkpoint_folder / checkpoint::kTrainingInfo, content);
}

TrainingInfo ReadTrainingInfo(const std::filesystem::path& checkpoint_folder) {
  const std::filesystem::path file = checkpoint_folder / checkpoint::kTrainingInfo;
  const Json content = ReadJson(file);
  try {
    const Json& position = content.at("data_position");
    TrainingInfo info{.total_steps = content.at("total_steps"),
                      .position = {position.at("epoch"), position.at("rows")},
                      .consumed_samples = content.at("consumed_samples"),
                      .total_valid_tokens = content.at("total_valid_tokens"),
                      .validation = NumbersOf(content.at("validation")),
                      .ranking = NumbersOf(content)};
    std::erase_if(info.ranking, [](const auto& field) {
      return !field.first.starts_with("val:") && !field.first.starts_with("train:");
    });
    return info;
  } catch (const Json::exception& error) {
    throw DamagedCheckpoint(absl::StrCat(file.string(), " is not as Reins writes it: ", error.what()));
  }
}

}  // namespace reins
