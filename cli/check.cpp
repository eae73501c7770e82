#include <absl/strings/str_format.h>

#include <algorithm>
#include <iostream>

#include "algorithms/job.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/supervised/example_data.h"
#include "base/logging.h"
#include "base/memory_size.h"
#include "cli/command.h"
#include "spec/adapters.h"
#include "spec/config/job_layout.h"
#include "spec/config/key_list.h"
#include "spec/config/recipe.h"
#include "spec/memory_plan.h"
#include "spec/parameters.h"
#include "spec/step_time.h"

namespace reins {
namespace {

constexpr DeviceBudget kH100{.cuda = true, .bytes = 79 * kGiB};

void PrintNetwork(const char* role, const Network& network, const std::optional<LoraSettings>& lora = std::nullopt) {
  const auto millions = [](const ParameterLayout& layout) { return static_cast<double>(layout.elements) / 1e6; };
  std::cout << absl::StrFormat("%s: %s, %.0f million parameters in %d layers", role,
                               network.name.empty() ? "random weights" : network.name,
                               millions(ParameterTable(network.shape)), network.shape.layers);
  if (lora) std::cout << absl::StrFormat("; LoRA trains %.3g million", millions(AdapterLayout(network.shape, *lora)));
  std::cout << '\n';
}

void PrintJob(const PreparedJob& job) {
  const JobConfig& config = job.config;
  const RolloutConfig& rollout = config.rollout;
  std::cout << "Algorithm: " << AlgorithmName(config.algorithm) << '\n';
  PrintNetwork("Model", job.model, config.policy.training.lora);
  if (job.model.value && config.value) PrintNetwork("Value model", *job.model.value, config.value->training.lora);
  if (job.model.teacher) PrintNetwork("Teacher", *job.model.teacher);
  if (!config.Trains()) {
    std::cout << absl::StrFormat("Data: %d prompts x %d responses\n", job.data->ValidationRows(),
                                 rollout.num_generations_per_prompt);
    return;
  }
  if (!config.bench) {
    std::cout << absl::StrFormat("Data: %d training rows and %d validation rows\n", job.data->TrainRows(),
                                 job.data->ValidationRows());
  }
  std::string rows = config.UsesPairs() ? "pairs" : "conversations";
  if (config.Generates()) rows = absl::StrFormat("prompts x %d responses", rollout.num_generations_per_prompt);
  std::cout << absl::StrFormat("Steps: %d, each of %d %s\n", job.steps, config.RowsPerStep(), rows);
}

void PrintMemoryPlan(const MemoryPlan& plan, bool generates) {
  std::cout << absl::StrFormat("  weights and optimizer     %5.1f GiB  computing in %s\n", Gib(plan.state_bytes),
                               plan.bfloat16 ? "bfloat16" : "float32");
  if (generates) {
    std::cout << absl::StrFormat(
        "  KV cache and activations  %5.1f GiB  %d cached tokens, up to %d responses at once\n", Gib(plan.cache_bytes),
        plan.cache_pages * kPageTokens, plan.decode_rows);
  } else {
    std::cout << absl::StrFormat("  activations               %5.1f GiB\n", Gib(plan.cache_bytes));
  }
  std::cout << absl::StrFormat(
      "  scratch                   %5.1f GiB  micro-batches of %d tokens%s\n"
      "  total                     %5.1f GiB  of %.1f GiB usable\n",
      Gib(plan.scratch_bytes), plan.micro_batch_tokens,
      plan.stored_tokens < plan.micro_batch_tokens ? ", recomputed in the backward pass" : "", Gib(plan.TotalBytes()),
      Gib(plan.usable_bytes));
}

// Of a few rows, spread evenly. At least 1.
template <typename Measure>
int64_t MeanOverRows(int64_t rows, const Measure& measure) {
  const int64_t measured = std::min<int64_t>(64, rows);
  int64_t sum = 0;
  for (int64_t i = 0; i < measured; ++i) sum += measure(i * rows / measured);
  return std::max<int64_t>(sum / measured, 1);
}

// Only running the model tells how long it answers, so this assumes the benchmarks' spread below the job's own limit.
Workload AssumedRollout(const JobConfig& config, const PromptSource& prompts) {
  const GenerationConfig& generation = config.policy.generation;
  const int64_t prompt_tokens =
      std::min(MeanOverRows(prompts.size(), [&](int64_t row) { return std::ssize(prompts.At(row).tokens); }),
               generation.max_model_len - 1);
  const int64_t cap = std::min(generation.max_new_tokens, generation.max_model_len - prompt_tokens);
  return {.prompts = std::min(config.rollout.num_prompts_per_step, prompts.size()),
          .generations = config.rollout.num_generations_per_prompt,
          .prompt_tokens = prompt_tokens,
          .median = std::min(cap, std::max<int64_t>(cap / 4, 8)),
          .cap = cap};
}

// An over-long row is masked, and costs nothing.
Workload MeasuredExamples(const JobConfig& config, const ExampleSource& examples) {
  const auto mean_tokens = [&](bool trained) {
    return MeanOverRows(examples.size(), [&](int64_t row) {
      const Example example = examples.At(row);
      return example.overlong ? 0 : std::ranges::count(example.transcripts.front().trained, trained);
    });
  };
  const int64_t response = mean_tokens(true);
  return {.prompts = config.RowsPerStep(),
          .generations = config.UsesPairs() ? 2 : 1,
          .prompt_tokens = mean_tokens(false),
          .median = response,
          .sigma = 0,
          .cap = response};
}

Workload TypicalStep(const PreparedJob& job) {
  const JobConfig& config = job.config;
  if (config.bench) return config.bench->workload;
  if (!config.Generates()) return MeasuredExamples(config, job.DataAs<ExampleData>().train);
  const auto& data = job.DataAs<PromptData>();
  return AssumedRollout(config, config.Trains() ? *data.train : *data.validation);
}

void PrintStepTime(const PreparedJob& job, const EngineSettings& settings) {
  const JobConfig& config = job.config;
  const Workload workload = TypicalStep(job);
  const int64_t epochs = config.algorithm == Algorithm::kPpo ? config.ppo.ppo_epochs : 1;
  const StepSeconds floor = JobFloorOnH100(job.model.Shapes(), settings, workload, epochs);
  std::cout << absl::StrFormat(
      "%s on that H100, an estimate: at least %.3g s (generation %.3g, scoring %.3g, training %.3g).\n"
      "  This is the card's floor in bfloat16, for prompts of %d tokens and responses of median %d and at most %d.\n",
      config.Trains() ? "Step time" : absl::StrFormat("Time for %d prompts", workload.prompts), floor.Total(),
      floor.generation, floor.reference, floor.training, workload.prompt_tokens, workload.median, workload.cap);
}

void CheckModelAndData(const JobConfig& config) {
  const PreparedJob job = PrepareJob(config, LogInfo);
  const EngineSettings settings = TrainerSettings(config, {});
  const bool on_cpu = config.cluster.device == DeviceChoice::kCpu;
  const DeviceBudget this_machine{.cuda = false, .bytes = PhysicalMemoryBytes()};
  PrintJob(job);
  std::cout << (on_cpu ? "Memory on this machine's CPUs:" : "Memory on one 80 GB H100, whatever this machine has:")
            << '\n'
            << std::flush;
  PrintMemoryPlan(PlanMemory(job.model.Shapes(), settings, on_cpu ? this_machine : kH100), settings.generates);
  if (!on_cpu) PrintStepTime(job, settings);
}

int Check(const Arguments& arguments) {
  const RecipeArguments given(arguments);
  const config::Recipe recipe = config::Recipe::Load(given.config, given.overrides);
  if (arguments.Has("--json")) {
    // Printed first, because a recipe that is about to be refused is one that people want to look into.
    std::cout << recipe.shown().dump(2) << '\n' << std::flush;
    ReadJobConfig(recipe);
    return kExitSuccess;
  }
  const JobConfig config = ReadJobConfig(recipe);
  if (!config.keys_without_effect.empty()) std::cout << DescribeKeysWithoutEffect(config.keys_without_effect) << '\n';
  if (!arguments.Has("--config-only")) CheckModelAndData(config);
  std::cout << given.config.string() << " is valid"
            << (config.data.on_the_hub.empty() ? ".\n" : ", but to run it needs local data:\n");
  for (const std::string& complaint : config.data.on_the_hub) std::cout << "  " << complaint << '\n';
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
