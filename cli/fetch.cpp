#include <iostream>

#include "base/logging.h"
#include "cli/command.h"
#include "data/models/model.h"

namespace reins {
namespace {

void PrintFolder(const char* role, const std::filesystem::path& folder) {
  if (!folder.empty()) std::cout << role << ": " << folder.string() << '\n';
}

int Fetch(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  Model model = OpenModel(config, ModelFiles::kWithoutWeights);
  FetchWeights(model);

  PrintFolder("Model", model.folder);
  if (model.tokenizer_folder != model.folder) PrintFolder("Tokenizer", model.tokenizer_folder);
  if (model.value) PrintFolder("Value model", model.value->folder);
  if (model.teacher) PrintFolder("Teacher", model.teacher->folder);
  if (model.reward) PrintFolder("Reward model", model.reward->folder);
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "fetch",
    .summary = "Download a job's models to the Hugging Face cache, for nodes with no internet",
    .example = "HF_HOME=/shared/huggingface reins fetch configs/quickstart.yaml",
    .parameters = RecipeParameters(),
    .run = Fetch,
});

}  // namespace
}  // namespace reins
