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
    .summary = "Train or evaluate a model, as a recipe says",
    .details = "The recipe's top-level section (grpo, ppo, sft, dpo, rm, distillation or eval) picks the algorithm. "
               "Ctrl-C saves after the current step and stops, and the same command resumes.",
    .example = "reins run quickstart  # Teach a small model arithmetic, with or without a GPU\n"
               "reins run quickstart grpo.max_num_steps=30 policy.optimizer.kwargs.lr=1e-5  # Change some keys\n"
               "reins run grpo policy.model_name=Qwen/Qwen3-8B cluster.gpus_per_node=8  # A larger model",
    .parameters = RunParameters(),
    .run = Run,
});

}  // namespace
}  // namespace reins
