// A job's workers, which of them only generate, and the parallel sizes that its recipe names.

#include <absl/strings/str_cat.h>

#include <numeric>

#include "spec/config/env_config.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr WholeRange kWorkers{.least = 1, .most = kMostWorkers};

// As in NeMo RL, generators take some of the GPUs of a single node, and whole nodes of several.
int64_t ReadGenerators(const Setting& colocated, const ClusterConfig& cluster) {
  bool enabled = true;
  if (colocated["enabled"].HasValue()) colocated["enabled"].Read(enabled);
  if (enabled) return 0;
  if (cluster.num_nodes * cluster.gpus_per_node == 1) {
    colocated["enabled"].Reject("that needs a second GPU; use true, or raise cluster.gpus_per_node");
  }

  const bool one_node = cluster.num_nodes == 1;
  const char* unit = one_node ? "gpus_per_node" : "num_nodes";
  const Setting taken = colocated["resources"][unit];
  const int64_t all = one_node ? cluster.gpus_per_node : cluster.num_nodes;
  const std::string advice = absl::StrCat("separate generators take that many of cluster.", unit, ", which is ", all,
                                          ", and the rest train; use a number from 1 to ", all - 1);
  int64_t count = 0;
  taken.Require(advice);
  taken.Read(count, {});
  if (count < 1 || count >= all) taken.Reject(advice);

  const Setting implied = colocated["resources"][one_node ? "num_nodes" : "gpus_per_node"];
  const int64_t whole = one_node ? 1 : cluster.gpus_per_node;
  int64_t given = whole;
  if (implied.HasValue()) implied.Read(given, {});
  if (given != whole) {
    implied.Reject(absl::StrCat(one_node ? "the cluster has one node" : "on several nodes, generators take whole ones",
                                ", so use ", whole, " or null"));
  }
  return count * whole;
}

// Records no default, since a size that is absent is chosen later.
std::optional<int64_t> ReadSize(const Setting& setting) {
  std::optional<int64_t> size;
  if (setting.HasValue()) setting.Read(size, kWorkers);
  return size;
}

// Tensor and context sizes must divide the `workers` that `whom` describes.
void RequireDividing(const Setting& root, const ParallelConfig& sizes, int64_t workers, const char* whom) {
  const int64_t tensor = sizes.tensor.value_or(1);
  const int64_t context = sizes.context.value_or(1);
  if (workers % (tensor * context) == 0) return;

  const int64_t fitting_tensor = std::gcd(tensor, workers);
  const int64_t fitting_context = std::gcd(context, workers / fitting_tensor);
  std::string cure;
  if (fitting_tensor != tensor) absl::StrAppend(&cure, " ", sizes.tensor_key, "=", fitting_tensor);
  if (fitting_context != context) absl::StrAppend(&cure, " ", sizes.context_key, "=", fitting_context);
  root[fitting_tensor != tensor ? sizes.tensor_key : sizes.context_key].Reject(absl::StrCat(
      "a replica takes ", tensor * context, " workers",
      tensor > 1 && context > 1 ? absl::StrCat(" (tensor ", tensor, " x context ", context, ")") : "",
      ", and the job has ", workers, " ", whom, ". Give it a multiple of ", tensor * context, ", or add:", cure));
}

void ReadModelSizes(const Setting& root, const ClusterConfig& cluster, ModelConfig& model) {
  const bool megatron = UsesMegatron(root[model.key]);
  const Setting block = root[model.key][megatron ? "megatron_cfg" : "dtensor_cfg"];
  const Setting tensor = block[megatron ? "tensor_model_parallel_size" : "tensor_parallel_size"];
  const Setting context = block["context_parallel_size"];
  ParallelConfig& sizes = model.parallel;
  sizes = {.tensor_key = tensor.Key(),
           .context_key = context.Key(),
           .tensor = ReadSize(tensor),
           .context = ReadSize(context)};
  if (megatron) {
    const Setting pipeline = block["pipeline_model_parallel_size"];
    sizes.pipeline_key = pipeline.Key();
    sizes.pipeline = ReadSize(pipeline).value_or(1);
  }
  RequireDividing(root, sizes, cluster.Trainers(), "for training");
}

ParallelConfig ReadGenerationSizes(const Setting& generation) {
  const GenerationBackend& backend = ChosenBackend(generation);
  const Setting tensor = generation[backend.section][backend.tensor_key];
  const Setting pipeline = generation[backend.section][backend.pipeline_key];
  return {.tensor_key = tensor.Key(),
          .pipeline_key = pipeline.Key(),
          .tensor = ReadSize(tensor),
          .pipeline = ReadSize(pipeline).value_or(1)};
}

}  // namespace

void ReadCluster(const Setting& root, JobConfig& job) {
  const Setting cluster = root["cluster"];
  ClusterConfig& config = job.cluster;
  cluster["device"].ReadChoice(
      config.device, {{"auto", DeviceChoice::kAuto}, {"cuda", DeviceChoice::kCuda}, {"cpu", DeviceChoice::kCpu}});
  cluster["num_nodes"].Read(config.num_nodes, kWorkers);
  cluster["gpus_per_node"].Read(config.gpus_per_node, {.least = 1, .most = kMostWorkersPerNode});
  if (config.num_nodes * config.gpus_per_node > kMostWorkers) {
    cluster["num_nodes"].Reject(absl::StrCat("a job has at most ", kMostWorkers, " workers, which is ",
                                             kMostWorkers / config.gpus_per_node, " nodes of ", config.gpus_per_node));
  }
  cluster["memory_limit_gib"].Read(config.memory_limit_gib,
                                   Range{.least = kTiny, .most = 1e6, .words = " above 0 and at most a million"});
  cluster["max_restarts"].Read(config.max_restarts, WholeRange{.least = 0, .most = 1000});
  if (job.bench) config.max_restarts = 0;
  cluster["stall_timeout_seconds"].Read(config.stall_timeout_seconds,
                                        Range{.least = 1, .most = 1e6, .words = " from 1 to a million"});
  if (job.Trains() && job.Generates()) config.generators = ReadGenerators(root["policy.generation.colocated"], config);
}

void ReadParallelSizes(const Setting& root, JobConfig& job) {
  for (auto& [name, environment] : job.environments) {
    EnvConfig sized = *environment;
    auto* reward = std::get_if<RewardModelEnvConfig>(&sized.kind);
    if (reward == nullptr) continue;
    ReadModelSizes(root, job.cluster, reward->model);
    environment = std::make_shared<EnvConfig>(std::move(sized));
  }
  ParallelConfig& generation = job.policy.generation.parallel;
  if (!job.Trains()) {
    generation = ReadGenerationSizes(root["generation"]);
    RequireDividing(root, generation, job.cluster.Trainers(), "in all");
    return;
  }
  ReadModelSizes(root, job.cluster, job.policy);
  if (job.value) ReadModelSizes(root, job.cluster, *job.value);
  if (job.teacher) ReadModelSizes(root, job.cluster, *job.teacher);
  if (!job.Generates()) return;
  generation = ReadGenerationSizes(root["policy.generation"]);
  RequireDividing(root, generation, job.cluster.generators, "for generation");
}

}  // namespace reins::config
