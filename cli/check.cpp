#include <absl/strings/str_format.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>

#include "algorithms/job.h"
#include "algorithms/rollouts/policy_gradient.h"
#include "algorithms/rollouts/prompt_data.h"
#include "algorithms/supervised/example_data.h"
#include "base/host_memory.h"
#include "base/logging.h"
#include "base/memory_size.h"
#include "cli/command.h"
#include "data/row_survey.h"
#include "spec/adapters.h"
#include "spec/config/job_layout.h"
#include "spec/config/key_list.h"
#include "spec/config/recipe.h"
#include "spec/config/step_estimate.h"
#include "spec/h100_costs.h"
#include "spec/memory_plan.h"
#include "spec/parameters.h"
#include "spec/step_time.h"

namespace reins {
namespace {

constexpr DeviceBudget kH100{.cuda = true, .bytes = h100::kMemoryBytes};
constexpr const char* kMedianOption = "--median-response";

// To three digits, but a large number whole and with no exponent.
std::string Rounded(double value) {
  return value < 100 ? absl::StrFormat("%.3g", value) : absl::StrFormat("%.0f", value);
}

std::string Parameters(const ParameterLayout& layout) {
  const auto count = static_cast<double>(layout.elements);
  return count < 1e9 ? Rounded(count / 1e6) + " million" : Rounded(count / 1e9) + " billion";
}

std::string Duration(double seconds) {
  if (seconds < 120) return absl::StrFormat("%.0f s", std::ceil(seconds));
  return seconds < 7200 ? absl::StrFormat("%.0f min", seconds / 60) : absl::StrFormat("%.0f h", seconds / 3600);
}

void PrintNetwork(const char* role, const Network& network, const TrainingSettings& training = {}) {
  const ModelShape& shape = network.shape;
  std::cout << absl::StrFormat("%s: %s, %s parameters in %d layers", role,
                               network.name.empty() ? "random weights" : network.name,
                               Parameters(ParameterTable(shape)), shape.layers);
  if (shape.vision) {
    std::cout << absl::StrFormat(" and a %svision tower of %d", training.freeze_vision_tower ? "frozen " : "",
                                 shape.vision->layers);
  }
  if (training.lora) std::cout << "; LoRA trains " << Parameters(TrainedLayout(shape, training));
  std::cout << '\n';
}

void PrintJob(const PreparedJob& job) {
  const JobConfig& config = job.config;
  const RolloutConfig& rollout = config.rollout;
  std::cout << "Algorithm: " << AlgorithmName(config.algorithm) << '\n';
  PrintNetwork("Model", job.model, config.policy.training);
  if (job.model.value && config.value) PrintNetwork("Value model", *job.model.value, config.value->training);
  if (job.model.teacher) PrintNetwork("Teacher", *job.model.teacher);
  if (job.model.reward) PrintNetwork("Reward model", *job.model.reward);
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
  const int64_t prompt_tokens = std::min(
      MeanOverRows(prompts.size(), [&](int64_t row) { return std::ssize(prompts.At(std::array{row}).front().tokens); }),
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

void PrintStepTime(const PreparedJob& job, const JobLayout& layout, const Workload& workload) {
  const JobConfig& config = job.config;
  const JobShapes shapes = job.model.Shapes();
  const int64_t epochs = config.EpochsPerStep();
  const bool policy_gradient = config.algorithm == Algorithm::kGrpo || config.algorithm == Algorithm::kPpo;
  const StepEstimate step =
      EstimateStep(config, shapes, layout, kH100, workload, policy_gradient && ScoresPrevious(config, epochs));
  std::cout << absl::StrFormat(
      "%s, an estimate: about %s s (generation %s, scoring %s, training %s%s).\n"
      "  It assumes bfloat16, prompts of %d tokens, and responses of median %d and at most %d.\n",
      config.Trains() ? "Step time" : absl::StrFormat("Time for %d prompts", workload.prompts), Rounded(step.total),
      Rounded(step.generation), Rounded(step.scoring), Rounded(step.training),
      config.cluster.generators > 0 ? ", sending weights " + Rounded(step.weight_transfer) : "", workload.prompt_tokens,
      workload.median, workload.cap);
  if (shapes.policy.vision) std::cout << "  It counts the images' tokens, but not the vision tower's own work.\n";
  if (config.cluster.generators > 0 && config.rollout.async) std::cout << "  Generation runs beside the rest.\n";
  if (config.cluster.Trainers() + config.cluster.generators > 1) {
    std::cout << absl::StrFormat(
        "  Those phases wait %s s for other GPUs, at an assumed %.0f GB/s within a node and %.0f GB/s a GPU between "
        "nodes.\n",
        Rounded(step.communication), h100::kNvlinkRate / 1e9, h100::kInfinibandRate / 1e9);
  } else if (!config.rollout.async) {
    std::cout << "  At the card's ceilings, it would take at least "
              << Rounded(JobFloorOnH100(shapes, TrainerSettings(config, layout), workload, epochs).Total()) << " s.\n";
  }
  if (config.Trains() && !config.bench) {
    std::cout << absl::StrFormat("All %d steps: about %s, not counting start-up, validation and saves.\n", job.steps,
                                 Duration(step.total * static_cast<double>(job.steps)));
  }
}

void PrintMemory(const PreparedJob& job, const JobLayout& layout, const DeviceBudget& device) {
  const JobConfig& config = job.config;
  const JobShapes shapes = job.model.Shapes();
  const auto print = [&](const char* whose, const JobShapes& held, const EngineSettings& settings) {
    std::cout << "Memory" << whose
              << (device.cuda ? " on an 80 GB H100 (cluster.device=cpu plans for this machine's CPUs):\n"
                              : " on this machine's CPUs:\n");
    const MemoryPlan plan = PlanMemory(held, settings, device);
    PrintMemoryPlan(plan, settings.generates);
    if (device.cuda) {
      std::cout << absl::StrFormat("  likely peak               %5.1f GiB\n", Gib(LikelyPeakBytes(plan)));
    }
  };
  if (config.cluster.generators == 0) {
    print(config.cluster.Trainers() > 1 ? " of each worker" : "", shapes, TrainerSettings(config, layout));
  } else {
    print(" of each trainer", shapes, TrainerSettings(config, layout));
    print(" of each generator", {shapes.policy}, GeneratorSettings(config, layout));
  }
}

// `survey` takes a source of prompts or of examples, and the name of its set.
template <typename Survey>
void ForEachSet(const PreparedJob& job, const Survey& survey) {
  if (job.config.Generates()) {
    survey(*job.DataAs<PromptData>().train, "training");
    survey(*job.DataAs<PromptData>().validation, "validation");
    return;
  }
  survey(job.DataAs<ExampleData>().train, "training");
  for (const auto& [name, examples] : job.DataAs<ExampleData>().validation) {
    survey(examples, name.empty() ? "validation" : "validation-" + name);
  }
}

// The first few rows show what images cost, so a vision-language job always has those surveyed.
void PrintSurveys(const PreparedJob& job, bool all_rows) {
  constexpr int64_t kFewRows = 16;
  if (job.config.bench || (!all_rows && !job.model.shape.vision)) return;
  ForEachSet(job, [&](const auto& source, const std::string& name) {
    const RowSurvey survey = SurveyRows(source, all_rows ? source.size() : std::min(kFewRows, source.size()));
    if (survey.rows == 0) return;
    std::cout << absl::StrFormat("  %s %d %s rows: up to %d tokens, and %d too long",
                                 survey.rows == source.size() ? "All" : "The first", survey.rows, name,
                                 survey.most_tokens, survey.overlong);
    if (const std::optional<VisionShape>& tower = job.model.shape.vision) {
      std::cout << absl::StrFormat("; the rest have %d images, in %d tiles of %d pixels and %d tokens", survey.images,
                                   survey.tiles, tower->tile, tower->TokensPerTile());
    }
    std::cout << '\n';
  });
}

void CheckModelAndData(const JobConfig& config, std::optional<int64_t> median, bool all_rows) {
  const PreparedJob job = PrepareJob(config, LogInfo);
  const ClusterConfig& cluster = config.cluster;
  const DeviceBudget device = cluster.device == DeviceChoice::kCpu
                                  ? DeviceBudget{.cuda = false, .bytes = HostMemoryBytes() / cluster.gpus_per_node}
                                  : kH100;
  PrintJob(job);
  std::cout << std::flush;
  PrintSurveys(job, all_rows);
  const auto [layout, notices] = ChooseLayout(config, job.model.Shapes(), device);
  if (const std::string text = DescribeLayout(config, layout); !text.empty()) std::cout << "Layout: " << text << '\n';
  for (const std::string& notice : notices) std::cout << "  " << notice << '\n';
  PrintMemory(job, layout, device);
  if (!device.cuda) return;
  Workload workload = TypicalStep(job);
  if (median && config.Generates()) workload.median = std::min(*median, workload.cap);
  PrintStepTime(job, layout, workload);
}

int Check(const Arguments& arguments) {
  const RecipeArguments given(arguments);
  const std::optional<int64_t> median = arguments.Number(kMedianOption, 1);
  const config::Recipe recipe = config::Recipe::Load(given.config, given.overrides);
  if (arguments.Has("--json")) {
    // Printed first, because a recipe that is about to be refused is one that people want to look into.
    std::cout << recipe.shown().dump(2) << '\n' << std::flush;
    ReadJobConfig(recipe);
    return kExitSuccess;
  }
  const JobConfig config = ReadJobConfig(recipe);
  if (!config.keys_without_effect.empty()) std::cout << DescribeKeysWithoutEffect(config.keys_without_effect) << '\n';
  if (!arguments.Has("--config-only")) CheckModelAndData(config, median, arguments.Has("--all-rows"));
  std::cout << given.config.string() << " is valid.\n";
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "check",
    .summary = "Find a recipe's mistakes, and estimate its memory and step time",
    .details = "It reads the model's config and tokenizer and all the data, but downloads no weights and needs no GPU.",
    .example = "reins check quickstart\n"
               "reins check grpo policy.model_name=Qwen/Qwen3-8B cluster.gpus_per_node=8  # Would this fit?\n"
               "reins check sft --json  # The recipe after its inheritance and overrides",
    .parameters = RecipeParameters({
        {"--config-only", "Open no model or data", Parameter::kFlag},
        {"--all-rows", "Also tokenise every row and decode every image, and count the rows that are too long",
         Parameter::kFlag},
        {"--json", "Print the resolved config alone, and open no model or data", Parameter::kFlag},
        {kMedianOption, "Tokens in the median response, for the estimate (default: a quarter of the longest allowed)",
         Parameter::kOptional, "N"},
    }),
    .run = Check,
});

}  // namespace
}  // namespace reins
