#include <cstdlib>
#include <iostream>

#include "base/logging.h"
#include "cli/command.h"
#include "cli/signals.h"
#include "data/files/locations.h"
#include "data/models/model.h"

namespace reins {
namespace {

void PrintPath(const char* role, const std::filesystem::path& path) {
  if (!path.empty()) std::cout << role << ": " << path.string() << '\n' << std::flush;
}

int Fetch(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  const JobConfig config = LoadJobConfig(recipe.config, recipe.overrides);
  const auto stop = [] {
    LogError("the download was stopped; run the same command to go on from there");
    std::_Exit(kExitFailure);  // The cache is sound at any moment.
  };
  const StopSignals signals;
  const std::jthread relay = signals.Relay(stop, stop);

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
    .summary = "Download a recipe's models and data, for nodes with no internet",
    .details = "They go to the Hugging Face cache, so give those nodes the same HF_HOME, and HF_HUB_OFFLINE=1.",
    .example = "reins fetch quickstart\n"
               "HF_HOME=~/shared/huggingface reins fetch grpo  # Into a folder that the nodes share",
    .parameters = RecipeParameters(),
    .run = Fetch,
});

}  // namespace
}  // namespace reins
