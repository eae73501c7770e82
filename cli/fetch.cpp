#include <iostream>

#include "base/logging.h"
#include "cli/command.h"
#include "data/files/locations.h"
#include "data/models/model.h"

namespace reins {
namespace {

void PrintPath(const char* role, const std::filesystem::path& path) {
  if (!path.empty()) std::cout << role << ": " << path.string() << '\n';
}

int Fetch(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  Model model = OpenModel(config, ModelFiles::kWithoutWeights);
  FetchWeights(model);

  PrintPath("Model", model.folder);
  if (model.tokenizer_folder != model.folder) PrintPath("Tokenizer", model.tokenizer_folder);
  if (model.value) PrintPath("Value model", model.value->folder);
  if (model.teacher) PrintPath("Teacher", model.teacher->folder);
  if (model.reward) PrintPath("Reward model", model.reward->folder);
  for (const auto* entries : {&config.data.train, &config.data.validation}) {
    for (const DatasetConfig& entry : *entries) {
      if (!entry.source) continue;
      for (const std::filesystem::path& file : FetchRemoteFiles(*entry.source)) PrintPath("Data", file);
    }
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "fetch",
    .summary = "Download a job's models and data to the Hugging Face cache, for nodes with no internet",
    .example = "HF_HOME=/shared/huggingface reins fetch configs/quickstart.yaml",
    .parameters = RecipeParameters(),
    .run = Fetch,
});

}  // namespace
}  // namespace reins
