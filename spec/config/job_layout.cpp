#include "spec/config/job_layout.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/error.h"
#include "spec/config/env_config.h"
#include "spec/h100_costs.h"

namespace reins {
namespace {

// The fused bfloat16 kernels move this many values at a time.
constexpr int64_t kKernelVector = 8;
constexpr int64_t kMostChosenContext = 8;
constexpr int64_t kUsualGpusPerNode = 8;

// A model, and the workers that it is spread over.
struct Part {
  std::string name;
  const ModelShape& shape;
  const ParallelConfig& named;
  int64_t workers;
  bool trains_or_scores;  // Generation has no use for context parallelism.
};

enum class Freedom : uint8_t {
  kAsNamed,  // The rest is chosen, with each tensor group inside a node.
  kAny,      // For advice: what the recipe could name.
};

// NeMo RL's base recipes write 1 for every size, so 1 cannot be told from no choice. Stages that are not used leave
// more for each worker to hold, so beside them a size is only a minimum.
bool Permits(std::optional<int64_t> named, int64_t pipeline, int64_t size) {
  return size == named || ((named.value_or(1) == 1 || pipeline > 1) && size % named.value_or(1) == 0);
}

// Searches the layouts of one job on one cluster, smallest first.
class LayoutSearch {
 public:
  LayoutSearch(const JobConfig& config, const JobShapes& shapes, const DeviceBudget& device)
      : config_(config), shapes_(shapes), device_(device) {}

  Part Policy() const {
    const PolicyConfig& policy = config_.policy;
    return {config_.Trains() ? "the policy" : "the model", shapes_.policy,
            config_.Trains() ? policy.parallel : policy.generation.parallel, config_.cluster.Trainers(),
            config_.Trains()};
  }

  // No job has both a value model and a teacher.
  std::optional<Part> Second() const {
    const int64_t workers = config_.cluster.Trainers();
    if (config_.value && shapes_.value) {
      return Part{"the value model", *shapes_.value, config_.value->parallel, workers, true};
    }
    if (config_.teacher && shapes_.teacher) {
      return Part{"the teacher", *shapes_.teacher, config_.teacher->parallel, workers, true};
    }
    return std::nullopt;
  }

  std::optional<Part> Reward() const {
    const auto* reward = FindEnvironment<RewardModelEnvConfig>(config_);
    if (reward == nullptr || !shapes_.reward) return std::nullopt;
    return Part{"the reward model", *shapes_.reward, reward->model.parallel, config_.cluster.Trainers(), true};
  }

  std::optional<Part> Generator() const {
    if (config_.cluster.generators == 0) return std::nullopt;
    return Part{"generation", shapes_.policy, config_.policy.generation.parallel, config_.cluster.generators, false};
  }

  // Each part that the job has, with its layout.
  std::vector<std::pair<Part, ParallelLayout>> Parts(const JobLayout& layout) const {
    std::vector<std::pair<Part, ParallelLayout>> parts{{Policy(), layout.trainers.policy}};
    if (const auto second = Second()) {
      parts.emplace_back(*second, config_.teacher ? layout.trainers.teacher : layout.trainers.value);
    }
    if (const auto reward = Reward()) parts.emplace_back(*reward, layout.trainers.reward);
    if (const auto generator = Generator()) {
      parts.emplace_back(*generator, ParallelLayout{.tensor = layout.generator_tensor});
    }
    return parts;
  }

  std::optional<std::string> Obstacle(const ModelShape& shape, int64_t tensor) const {
    if (auto obstacle = TensorSplitObstacle(shape, tensor)) return obstacle;
    const bool fused = device_.cuda && config_.policy.precision != Precision::kFloat32;
    if (fused && tensor > 1 && shape.mlp_width % (tensor * kKernelVector) != 0) {
      return absl::StrCat("in bfloat16 on GPUs, each rank's part of its intermediate_size of ", shape.mlp_width,
                          " must be a multiple of ", kKernelVector);
    }
    return std::nullopt;
  }

  // If there is none, `complaint` says why the smallest would not do.
  std::optional<JobLayout> Find(Freedom freedom, std::string& complaint) const {
    JobLayout layout;
    // Only this rule can leave no candidate at all.
    complaint = "tensor size times context size must, for one of teacher and policy, be a multiple of the other's";
    if (!FirstThatFits(TrainerCandidates(freedom), /*generator=*/false, layout, complaint)) return std::nullopt;
    const std::optional<Part> generator = Generator();
    if (!generator) return layout;
    std::vector<JobLayout> candidates;
    for (const ParallelLayout& group : Candidates(*generator, freedom)) {
      candidates.push_back({.trainers = layout.trainers, .generator_tensor = group.tensor});
    }
    return FirstThatFits(candidates, /*generator=*/true, layout, complaint) ? std::optional(layout) : std::nullopt;
  }

 private:
  std::vector<ParallelLayout> Candidates(const Part& part, Freedom freedom) const {
    const ParallelConfig& named = part.named;
    const ClusterConfig& cluster = config_.cluster;
    std::vector<ParallelLayout> layouts;
    for (int64_t tensor = 1; tensor <= part.shape.heads; ++tensor) {
      if (part.workers % tensor != 0 || Obstacle(part.shape, tensor)) continue;
      const bool in_a_node = cluster.num_nodes == 1 || cluster.gpus_per_node % tensor == 0;
      const bool tensor_will_do =
          tensor == named.tensor || (in_a_node && Permits(named.tensor, named.pipeline, tensor));
      const int64_t most_context = part.trains_or_scores ? std::max(kMostChosenContext, named.context.value_or(1)) : 1;
      for (int64_t context = 1; context <= most_context; ++context) {
        const bool as_named = tensor_will_do && Permits(named.context, named.pipeline, context);
        if (part.workers % (tensor * context) == 0 && (as_named || freedom == Freedom::kAny)) {
          layouts.push_back({.tensor = tensor, .context = context, .data = part.workers / (tensor * context)});
        }
      }
    }
    return layouts;
  }

  std::vector<JobLayout> TrainerCandidates(Freedom freedom) const {
    const std::optional<Part> second = Second();
    const std::vector<ParallelLayout> seconds = second ? Candidates(*second, freedom) : std::vector<ParallelLayout>();
    std::vector<JobLayout> layouts;
    for (const ParallelLayout& policy : Candidates(Policy(), freedom)) {
      if (!second) layouts.push_back({.trainers = {.policy = policy, .value = policy, .teacher = policy}});
      for (const ParallelLayout& other : seconds) {
        if (!config_.teacher) {
          layouts.push_back({.trainers = {.policy = policy, .value = other, .teacher = policy}});
        } else if (policy.data % other.data == 0 || other.data % policy.data == 0) {
          layouts.push_back({.trainers = {.policy = policy, .value = policy, .teacher = other}});
        }
      }
    }
    if (const std::optional<Part> reward = Reward()) {
      for (JobLayout layout : std::exchange(layouts, {})) {
        for (const ParallelLayout& own : Candidates(*reward, freedom)) {
          layout.trainers.reward = own;
          layouts.push_back(layout);
        }
      }
    }
    // Of two of one size, tensor parallelism frees more memory than context parallelism, and a whole policy generates
    // faster than a split one.
    std::ranges::stable_sort(layouts, {}, [&](const JobLayout& layout) {
      const ParallelLayout& policy = layout.trainers.policy;
      const ParallelLayout& other = config_.teacher ? layout.trainers.teacher : layout.trainers.value;
      const ParallelLayout& reward = layout.trainers.reward;
      return std::tuple(policy.ReplicaSize() + other.ReplicaSize() + reward.ReplicaSize(),
                        policy.context + other.context + reward.context, policy.tensor);
    });
    return layouts;
  }

  bool FirstThatFits(const std::vector<JobLayout>& candidates, bool generator, JobLayout& found,
                     std::string& complaint) const {
    for (const JobLayout& layout : candidates) {
      try {
        if (generator) {
          PlanMemory({.policy = shapes_.policy}, GeneratorSettings(config_, layout), device_);
        } else {
          PlanMemory(shapes_, TrainerSettings(config_, layout), device_);
        }
        found = layout;
        return true;
      } catch (const InputError& error) {
        if (&layout != &candidates.front()) continue;
        const char* where = generator ? "on each generator, " : "on each worker, ";
        complaint = absl::StrCat(config_.cluster.Trainers() > 1 || generator ? where : "", error.what());
      }
    }
    return false;
  }

  const JobConfig& config_;
  const JobShapes& shapes_;
  DeviceBudget device_;
};

void RequireSplittable(const LayoutSearch& search, const Part& part) {
  const int64_t tensor = part.named.tensor.value_or(1);
  const std::optional<std::string> obstacle = search.Obstacle(part.shape, tensor);
  if (!obstacle) return;
  std::vector<int64_t> sizes;
  for (int64_t size = 1; size <= part.shape.heads; ++size) {
    if (part.workers % (size * part.named.context.value_or(1)) == 0 && !search.Obstacle(part.shape, size)) {
      sizes.push_back(size);
    }
  }
  throw InputError(absl::StrCat(part.named.tensor_key, " is ", tensor, "; the model cannot be split so, because ",
                                *obstacle, ". On this cluster, use one of: ", absl::StrJoin(sizes, ", ")));
}

// The overrides that name `layout`, each after a space.
std::string Overrides(const LayoutSearch& search, const JobLayout& layout) {
  std::string text;
  for (const auto& [part, sizes] : search.Parts(layout)) {
    const ParallelConfig& named = part.named;
    if (sizes.tensor != named.tensor.value_or(1)) absl::StrAppend(&text, " ", named.tensor_key, "=", sizes.tensor);
    if (sizes.context != named.context.value_or(1)) absl::StrAppend(&text, " ", named.context_key, "=", sizes.context);
  }
  return text;
}

// Doubles the trainers and the generators alike.
bool Grow(ClusterConfig& cluster) {
  if (cluster.num_nodes == 1 && 2 * cluster.gpus_per_node <= kUsualGpusPerNode) {
    cluster.gpus_per_node *= 2;
    cluster.generators *= 2;
  } else {
    cluster.generators =
        cluster.num_nodes == 1 && cluster.generators > 0 ? cluster.gpus_per_node : 2 * cluster.generators;
    cluster.num_nodes *= 2;
  }
  return cluster.num_nodes * cluster.gpus_per_node <= kMostWorkers;
}

std::string ClusterOverrides(const ClusterConfig& from, const ClusterConfig& to) {
  std::string text;
  if (to.num_nodes != from.num_nodes) absl::StrAppend(&text, " cluster.num_nodes=", to.num_nodes);
  if (to.gpus_per_node != from.gpus_per_node) absl::StrAppend(&text, " cluster.gpus_per_node=", to.gpus_per_node);
  if (to.generators == 0 || text.empty()) return text;
  constexpr const char* kResources = " policy.generation.colocated.resources.";
  if (to.num_nodes == 1) return absl::StrCat(text, kResources, "gpus_per_node=", to.generators);
  return absl::StrCat(text, kResources, "num_nodes=", to.generators / to.gpus_per_node, kResources,
                      "gpus_per_node=", to.gpus_per_node);
}

// The overrides that name a layout which fits, on a larger cluster if need be and `may_grow`.
std::optional<std::string> SpreadThatFits(const JobConfig& config, const JobShapes& shapes, const DeviceBudget& device,
                                          bool may_grow) {
  JobConfig larger = config;
  const LayoutSearch search(larger, shapes, device);
  std::string complaint;
  do {
    std::optional<JobLayout> layout = search.Find(Freedom::kAsNamed, complaint);
    if (!layout) layout = search.Find(Freedom::kAny, complaint);
    if (layout) return ClusterOverrides(config.cluster, larger.cluster) + Overrides(search, *layout);
  } while (may_grow && Grow(larger.cluster));
  return std::nullopt;
}

bool FitsWith(const std::vector<std::string>& overrides, const JobConfig& config, const JobShapes& shapes,
              const DeviceBudget& device) {
  try {
    std::string complaint;
    const JobConfig changed = ParseJobConfig(config.resolved_json, overrides);
    return LayoutSearch(changed, shapes, device).Find(Freedom::kAsNamed, complaint).has_value();
  } catch (const InputError&) {
    return false;  // Another key rules the change out.
  }
}

std::vector<std::string> LoraOverrides(const JobConfig& config) {
  std::vector<std::string> overrides;
  const auto add = [&](const TrainedModelConfig& model) {
    const bool megatron = absl::StrContains(model.parallel.tensor_key, ".megatron_cfg.");
    if (model.training.lora) return;
    overrides.push_back(model.key + (megatron ? ".megatron_cfg.peft" : ".dtensor_cfg.lora_cfg") + ".enabled=true");
  };
  if (config.Trains()) add(config.policy);
  if (config.value) add(*config.value);
  return overrides;
}

// A line for each change that has been tried, and found to make the job fit.
std::string Advice(const JobConfig& config, const JobShapes& shapes, const DeviceBudget& device) {
  constexpr int64_t kShortestOffered = 256;
  std::string lines;
  if (const auto lora = LoraOverrides(config); !lora.empty() && FitsWith(lora, config, shapes, device)) {
    absl::StrAppend(&lines, "\n  It fits with LoRA: ", absl::StrJoin(lora, " "));
  }
  const char* key = config.Trains() ? "policy.max_total_sequence_length=" : "generation.vllm_cfg.max_model_len=";
  std::string longest;
  for (int64_t length = kShortestOffered; length < config.policy.max_total_sequence_length; length *= 2) {
    if (!FitsWith({absl::StrCat(key, length)}, config, shapes, device)) break;
    longest = absl::StrCat(key, length);
  }
  if (!longest.empty()) absl::StrAppend(&lines, "\n  It fits with shorter samples: ", longest);
  // More processes on one machine's CPUs would bring no more memory.
  if (const auto spread = SpreadThatFits(config, shapes, device, /*may_grow=*/device.cuda)) {
    return absl::StrCat(lines, "\n  It fits if you add:", *spread);
  }
  if (device.cuda) return lines;
  std::optional<std::string> spread =
      SpreadThatFits(config, shapes, {.cuda = true, .bytes = h100::kMemoryBytes}, /*may_grow=*/true);
  if (!spread) return lines;
  if (config.cluster.device == DeviceChoice::kCpu) spread->insert(0, " cluster.device=cuda");
  return absl::StrCat(lines, "\n  It fits on GPUs of 80 GB, in place of these CPUs",
                      spread->empty() ? "" : ", with:", *spread);
}

std::string Sizes(const ParallelLayout& layout) {
  return absl::StrCat("tensor ", layout.tensor, layout.context > 1 ? absl::StrCat(" x context ", layout.context) : "");
}

std::vector<std::string> Notices(const JobConfig& config, const LayoutSearch& search, const JobLayout& layout) {
  std::vector<std::string> notices;
  for (const auto& [part, sizes] : search.Parts(layout)) {
    const ParallelConfig& named = part.named;
    if (named.pipeline > 1) {
      notices.push_back(absl::StrCat(named.pipeline_key, " is ", named.pipeline, "; Reins has no pipeline stages, and ",
                                     part.name, " fits with ", Sizes(sizes)));
    } else if (sizes.ReplicaSize() > named.tensor.value_or(1) * named.context.value_or(1)) {
      notices.push_back(
          absl::StrCat("the job cannot run in smaller replicas, so ", part.name, " takes ", Sizes(sizes)));
    }
  }
  const ParallelConfig& generation = config.policy.generation.parallel;
  const int64_t tensor = layout.trainers.policy.tensor;
  if (config.Trains() && config.Generates() && config.cluster.generators == 0 &&
      (generation.tensor.value_or(tensor) != tensor || generation.pipeline > 1)) {
    const bool staged = generation.pipeline > 1;
    notices.push_back(absl::StrCat(staged ? generation.pipeline_key : generation.tensor_key, " is ",
                                   staged ? generation.pipeline : generation.tensor.value_or(1),
                                   "; a colocated generator reads the policy's own weights, so it takes tensor ",
                                   tensor));
  }
  return notices;
}

}  // namespace

ChosenLayout ChooseLayout(const JobConfig& config, const JobShapes& shapes, const DeviceBudget& device) {
  const LayoutSearch search(config, shapes, device);
  for (const auto& [part, unused] : search.Parts({})) RequireSplittable(search, part);
  std::string complaint;
  const std::optional<JobLayout> layout = search.Find(Freedom::kAsNamed, complaint);
  if (!layout) throw InputError(complaint + Advice(config, shapes, device));
  return {.layout = *layout, .notices = Notices(config, search, *layout)};
}

std::string DescribeLayout(const JobConfig& config, const JobLayout& layout) {
  const ClusterConfig& cluster = config.cluster;
  if (cluster.Trainers() + cluster.generators == 1) return "";
  const auto describe = [](const char* name, const ParallelLayout& sizes) {
    return absl::StrCat(name, " ", Sizes(sizes), " x data ", sizes.data);
  };
  const ParallelLayout& policy = layout.trainers.policy;
  std::vector<std::string> parts{describe(config.Trains() ? "policy" : "generation", policy)};
  if (config.value) parts.push_back(describe("value", layout.trainers.value));
  if (config.teacher) parts.push_back(describe("teacher", layout.trainers.teacher));
  if (FindEnvironment<RewardModelEnvConfig>(config)) parts.push_back(describe("reward model", layout.trainers.reward));
  if (cluster.generators > 0) {
    parts.push_back(describe("separate generators", {.tensor = layout.generator_tensor,
                                                     .data = cluster.generators / layout.generator_tensor}));
  } else if (config.Trains() && config.Generates()) {
    parts.push_back(describe("colocated generators", {.tensor = policy.tensor, .data = policy.TensorGroups()}));
  }
  return absl::StrJoin(parts, "; ");
}

}  // namespace reins
