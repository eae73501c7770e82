#include "cli/command.h"
#include "cli/run_here.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

int Run(const Arguments& arguments) {
  const RecipeArguments recipe(arguments);
  RunHere(LoadJobConfig(recipe.config, recipe.overrides), arguments);
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "run",
    .summary = "Run a job on this machine. Ctrl-C saves and stops after the current step",
    .example = "reins run configs/quickstart.yaml grpo.max_num_steps=10",
    .parameters = RunParameters(),
    .run = Run,
});

}  // namespace
}  // namespace reins
