#include <absl/strings/str_format.h>
#include <unistd.h>

#include <algorithm>
#include <iostream>

#include "algorithms/job.h"
#include "base/logging.h"
#include "cli/command.h"
#include "data/prompt_source.h"
#include "spec/config/job_config.h"
#include "spec/config/key_list.h"
#include "spec/config/recipe.h"
#include "spec/memory_plan.h"
#include "spec/parameters.h"
#include "spec/step_time.h"

namespace reins {
namespace {

constexpr int64_t kGib = int64_t{1} << 30;
constexpr DeviceBudget kH100{.cuda = true, .bytes = 79 * kGib};

double Gib(int64_t bytes) { return static_cast<double>(bytes) / kGib; }

void PrintJob(const PreparedJob& job) {
  const JobConfig& config = job.config;
  const ModelShape& shape = job.model.shape;
  std::cout << absl::StrFormat("Model: %s, %.0f million parameters in %d layers\n",
                               config.bench ? "random weights" : config.policy.model_name,
                               static_cast<double>(ParameterTable(shape).elements) / 1e6, shape.layers);
  if (!config.bench) {
    std::cout << absl::StrFormat("Data: %d training rows and %d validation rows\n", job.train->size(),
                                 job.validation ? job.validation->size() : 0);
  }
  std::cout << absl::StrFormat("Steps: %d, each of %d prompts x %d responses\n", job.steps,
                               config.rollout.num_prompts_per_step, config.rollout.num_generations_per_prompt);
}

void PrintMemoryPlan(const MemoryPlan& plan) {
  std::cout << absl::StrFormat(
      "  weights and optimizer     %5.1f GiB  computing in %s\n"
      "  KV cache and activations  %5.1f GiB  %d cached tokens, up to %d responses at once\n"
      "  scratch                   %5.1f GiB  micro-batches of %d tokens%s\n"
      "  total                     %5.1f GiB  of %.1f GiB usable\n",
      Gib(plan.state_bytes), plan.bfloat16 ? "bfloat16" : "float32", Gib(plan.cache_bytes),
      plan.cache_pages * kPageTokens, plan.decode_rows, Gib(plan.scratch_bytes), plan.micro_batch_tokens,
      plan.stored_tokens < plan.micro_batch_tokens ? ", recomputed in the backward pass" : "", Gib(plan.TotalBytes()),
      Gib(plan.usable_bytes));
}

// Only running the model tells how long it answers, so this assumes the benchmarks' spread below the job's own limit.
Workload AssumedWorkload(const PreparedJob& job) {
  constexpr int64_t kPromptsMeasured = 64;
  const GenerationConfig& generation = job.config.policy.generation;
  const int64_t measured = std::min(kPromptsMeasured, job.train->size());
  int64_t tokens = 0;
  for (int64_t i = 0; i < measured; ++i) tokens += std::ssize(job.train->At(i * job.train->size() / measured).tokens);
  const int64_t prompt_tokens = std::min(tokens / measured, generation.max_model_len - 1);
  const int64_t cap = std::min(generation.max_new_tokens, generation.max_model_len - prompt_tokens);
  return {.prompts = job.config.rollout.num_prompts_per_step,
          .generations = job.config.rollout.num_generations_per_prompt,
          .prompt_tokens = prompt_tokens,
          .median = std::min(cap, std::max<int64_t>(cap / 4, 8)),
          .cap = cap};
}

void PrintStepTime(const PreparedJob& job) {
  const Workload workload = job.config.bench ? job.config.bench->workload : AssumedWorkload(job);
  const StepSeconds floor = StepFloorOnH100(job.model.shape, workload, job.config.NeedsReference());
  std::cout << absl::StrFormat(
      "Step time on that H100, an estimate: at least %.3g s (generation %.3g, reference %.3g, training %.3g).\n"
      "  This is the card's floor in bfloat16, for prompts of %d tokens and responses of median %d and at most %d.\n",
      floor.Total(), floor.generation, floor.reference, floor.training, workload.prompt_tokens, workload.median,
      workload.cap);
}

void CheckModelAndData(const JobConfig& config) {
  const PreparedJob job = PrepareJob(config, LogInfo);
  const bool on_cpu = config.cluster.device == DeviceChoice::kCpu;
  const DeviceBudget this_machine{.cuda = false, .bytes = sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGE_SIZE)};
  PrintJob(job);
  std::cout << (on_cpu ? "Memory on this machine's CPUs:" : "Memory on one 80 GB H100, whatever this machine has:")
            << '\n'
            << std::flush;
  PrintMemoryPlan(PlanMemory(job.model.shape, MakeEngineSettings(config), on_cpu ? this_machine : kH100));
  if (!on_cpu) PrintStepTime(job);
}

int Check(const Arguments& arguments) {
  const RecipeArguments given(arguments);
  const config::Recipe recipe = config::Recipe::Load(given.config, given.overrides);
  if (arguments.Has("--json")) {
    // Printed first, because a recipe that is about to be refused is one that people want to look into.
    std::cout << recipe.values().dump(2) << '\n' << std::flush;
    ReadJobConfig(recipe);
    return kExitSuccess;
  }
  const JobConfig config = ReadJobConfig(recipe);
  if (!config.keys_without_effect.empty()) std::cout << DescribeKeysWithoutEffect(config.keys_without_effect) << '\n';
  if (!arguments.Has("--config-only")) CheckModelAndData(config);
  std::cout << given.config.string() << " is valid.\n";
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "check",
    .summary = "Validate a job, and estimate its memory and step time",
    .example = "reins check configs/quickstart.yaml grpo.num_prompts_per_step=64",
    .parameters = RecipeParameters({
        {"--config-only", "Open no model or data", Parameter::kFlag},
        {"--json", "Print the resolved config alone, and open no model or data", Parameter::kFlag},
    }),
    .run = Check,
});

}  // namespace
}  // namespace reins
