#include "spec/memory_plan.h"

#include <absl/strings/str_format.h>

#include <algorithm>
#include <limits>
#include <vector>

#include "base/arithmetic.h"
#include "base/error.h"
#include "base/memory_size.h"
#include "spec/adapters.h"

namespace reins {
namespace {

constexpr int64_t kFloat = sizeof(float);

// What differs between a GPU and CPUs. Past these batch sizes, products run no faster.
struct DeviceTraits {
  int64_t micro_batch_tokens;
  int64_t head_rows;
  int64_t decode_rows;
  int64_t runtime_bytes;    // Outside any tensor: the CUDA context, kernels and graphs, or libraries.
  int64_t workspace_bytes;  // Matrix-product workspaces and attention's partial results.
};
constexpr DeviceTraits kGpu{16384, 4096, 1024, 3 * kGiB / 2, 384 * kMiB};
constexpr DeviceTraits kCpu{2048, 256, 256, kGiB / 2, 256 * kMiB};
constexpr int64_t kSmallestMicroBatch = 256;
constexpr int64_t kMostMultiprocessors = 160;

// NCCL's buffers, for the half dozen communicators that a rank may have.
constexpr int64_t kCommunicatorBytes = 2 * kGiB;

// Byte counts for one rank's share of one model.
struct ModelCosts {
  ModelCosts(const ModelShape& whole, const ParallelLayout& layout, const std::optional<TrainingSettings>& training,
             int64_t sequence_length, int64_t element, bool fused)
      : layout(layout),
        table(whole, Slicing::Of(layout, 0)),
        shape(table.share),
        training(training),
        trained(training ? TrainedLayout(whole, *training, table.slicing) : ParameterLayout()),
        sequence_length(sequence_length),
        element(element),
        fused(fused) {}

  int64_t ShardElements() const { return trained.elements / layout.TensorGroups(); }
  int64_t Whole() const { return table.elements * element; }
  int64_t Frozen() const { return Whole() - (training && !training->lora ? trained.elements * element : 0); }

  // Master, gradient and two moments, and the weight itself unless that is the master.
  int64_t State() const {
    const bool sharded = layout.TensorGroups() > 1;
    const int64_t weights = element == kFloat && !sharded ? 0 : trained.elements * element;
    return (4 * kFloat * ShardElements()) + weights + (sharded ? kFloat * UnreducedElements() : 0) + Frozen();
  }

  // Gradients on their way to their shards: two blocks' at a time, with the results, and all that is in no block.
  int64_t UnreducedElements() const {
    int64_t block = 0;
    int64_t rest = 0;
    for (const ParameterLayout::Bucket& bucket : trained.buckets) {
      if (bucket.block) block = bucket.Elements();
      if (!bucket.block) rest += bucket.Elements();
    }
    return (2 * (block + (block / layout.TensorGroups()))) + rest;
  }

  int64_t Page() const { return shape.layers * 2 * kPageTokens * shape.KvWidth() * element; }

  // What a forward pass leaves in the cache: everything, or each block's input alone.
  int64_t Stored(int64_t tokens) const { return InCache(tokens * BlockBytesPerToken()); }
  int64_t StoredForRecomputation(int64_t tokens) const { return InCache(tokens * kFloat * shape.width); }
  int64_t TokensStoredIn(int64_t bytes) const { return (bytes - InCache(0)) / (shape.layers * BlockBytesPerToken()); }

  // One block's.
  int64_t Forward(int64_t tokens) const {
    // Plain libtorch operations keep several intermediate results where a fused kernel keeps none.
    const int64_t temporaries = fused ? 0 : kFloat * ((6 * shape.mlp_width) + (4 * 128 * shape.heads));
    return tokens * (BlockBytesPerToken() + (2 * kFloat * shape.width) + temporaries +
                     (element * ((5 * shape.width) + shape.QkvWidth() + (2 * shape.QueryWidth()) + shape.mlp_width)));
  }

  // That, and in training the block's backward pass, with the block recomputed.
  int64_t Pass(int64_t tokens) const {
    const int64_t q = shape.QueryWidth();
    // Flash attention pads its float32 query gradient, and keeps up to a head's worth for each multiprocessor.
    const int64_t query_gradient = fused ? (5 * q) + (kMostMultiprocessors * shape.head_dim) : 0;
    const int64_t backward =
        (element * ((3 * shape.QkvWidth()) + (2 * q))) + (kFloat * (query_gradient + (shape.layers * shape.heads)));
    const int64_t dropout =
        training && training->lora && training->lora->dropout > 0 ? 3 * element * shape.mlp_width : 0;
    // Attention's inputs and results go to and from the other ranks, and the head reads all ranks' hidden states.
    const int64_t exchanges =
        layout.context == 1 ? 0 : element * ((6 * (shape.QkvWidth() + (2 * q))) + (3 * layout.context * shape.width));
    return Forward(tokens) + (tokens * ((training ? backward : 0) + dropout + exchanges));
  }

  int64_t Logits(int64_t rows) const {
    const bool head_is_adapted = training && training->lora && AdaptsModule(*training->lora, "lm_head");
    const int64_t per_logit = (fused ? kFloat + element : 6 * kFloat) + (head_is_adapted ? 3 * kFloat : 0);
    const int64_t exchanged = layout.tensor == 1 ? 0 : 3 * kFloat;
    return rows * (shape.scalar_head ? 1 : shape.vocab) * (per_logit + exchanged);
  }

  // The rows that a rank has of the largest forest, since a sample or a pair is never split between two.
  int64_t LargestForest(int64_t micro_batch_tokens) const {
    return std::max(micro_batch_tokens, CeilDiv(sequence_length, layout.context));
  }

  // What the tower's forward pass over that many tiles leaves in the cache. No other activations are there by then.
  int64_t TowerStored(int64_t tiles) const {
    if (!shape.vision || !training || training->freeze_vision_tower) return 0;
    return shape.vision->layers * ((tiles * TowerBytesPerTile(*shape.vision)) + (8 * kActivationAlignment));
  }

  // One block's passes over them, and what is held of the images in a forest of that many tokens and of the one before.
  int64_t Vision(int64_t tiles, int64_t tokens) const {
    if (!shape.vision) return 0;
    const VisionShape& tower = *shape.vision;
    const int64_t scores = fused ? 0 : 3 * kFloat * tower.heads * tower.PatchesPerTile() * tower.PatchesPerTile();
    const int64_t pixels = 3 * tower.tile * tower.tile;
    const int64_t held = pixels + (element * tower.PatchesPerTile() * tower.width) +
                         (2 * (kFloat + element) * tower.TokensPerTile() * shape.width);
    return (tiles * ((4 * TowerBytesPerTile(tower)) + scores + (2 * kFloat * pixels))) +
           (held * CeilDiv((tokens * layout.context) + sequence_length, tower.TokensPerTile()));
  }

  // The tensors of TowerBlock::Activations, with as many heads as a whole tower has.
  int64_t TowerBytesPerTile(const VisionShape& tower) const {
    return tower.PatchesPerTile() * ((2 * kFloat * tower.width) + (element * ((5 * tower.width) + tower.mlp_width)));
  }

  // The tensors of BlockActivations.
  int64_t BlockBytesPerToken() const {
    return (2 * kFloat * shape.width) +
           (element * ((2 * shape.width) + shape.QkvWidth() + shape.QueryWidth() + (2 * shape.mlp_width)));
  }
  int64_t InCache(int64_t per_block) const { return shape.layers * (per_block + (8 * kActivationAlignment)); }

  ParallelLayout layout;
  ParameterTable table;
  ModelShape shape;
  std::optional<TrainingSettings> training;
  ParameterLayout trained;
  int64_t sequence_length;  // Of the samples that one forest may have to hold.
  int64_t element;
  bool fused;
};

// The worker's models, which take turns in the cache and the scratch memory.
class JobCosts {
 public:
  JobCosts(const JobShapes& shapes, const EngineSettings& settings, bool cuda, bool bfloat16)
      : settings_(settings), cuda_(cuda) {
    const bool pairs = settings.policy && TakesPairs(settings.policy->loss);
    const auto add = [&](const ModelShape& shape, const ParallelLayout& layout,
                         const std::optional<TrainingSettings>& training, std::optional<int64_t> length = {}) {
      models_.emplace_back(shape, layout, training, length.value_or(settings.max_sequence_length * (pairs ? 2 : 1)),
                           bfloat16 ? 2 : kFloat, cuda && bfloat16);
    };
    if (settings.mirrors_policy) {
      add(shapes.policy, settings.layouts.policy, std::nullopt);
      mirrored_ = TrainedLayout(shapes.policy, settings.policy.value(), Policy().table.slicing);
      // The sender's slices may be larger than this rank's, up to the whole.
      for (const ParameterLayout::Bucket& bucket : TrainedLayout(shapes.policy, *settings.policy).buckets) {
        largest_bucket_ = std::max(largest_bucket_, bucket.Elements());
      }
      return;
    }
    add(shapes.policy, settings.layouts.policy, settings.policy);
    if (shapes.value) add(*shapes.value, settings.layouts.value, settings.value);
    if (shapes.teacher) add(*shapes.teacher, settings.layouts.teacher, std::nullopt);
    if (shapes.reward) add(*shapes.reward, settings.layouts.reward, std::nullopt, settings.reward_sequence_length);
  }

  const ModelCosts& Policy() const { return models_.front(); }

  int64_t State() const {
    const bool lora = settings_.policy && settings_.policy->lora;
    if (settings_.mirrors_policy) return Policy().Whole() + (lora ? mirrored_.elements * Policy().element : 0);
    // The reference shares what the policy does not train, which with LoRA is all.
    int64_t bytes = settings_.with_reference && settings_.policy ? Policy().Whole() - Policy().Frozen() : 0;
    for (const ModelCosts& model : models_) bytes += model.State();
    return bytes;
  }

  // As many as make up a micro-batch's rows, in the largest tower.
  int64_t TilesAtOnce(int64_t rows) const {
    int64_t patches = 0;
    for (const ModelCosts& model : models_) {
      if (model.shape.vision) patches = std::max(patches, model.shape.vision->PatchesPerTile());
    }
    return patches == 0 ? 0 : std::max<int64_t>(rows / patches, 1);
  }

  int64_t Scratch(const MemoryPlan& plan) const {
    // Generation reads a prompt without context parallelism.
    int64_t pass = settings_.generates ? Policy().Forward(settings_.max_sequence_length) : 0;
    int64_t saving = 0;
    for (const ModelCosts& model : models_) {
      const int64_t rows = model.LargestForest(plan.micro_batch_tokens);
      pass = std::max(pass, model.Pass(rows) + model.Logits(plan.head_rows) + model.Vision(plan.image_tiles, rows));
      // A checkpoint is written from a copy in host memory, which CPUs have to find among the same bytes.
      if (!cuda_) saving += 3 * kFloat * model.ShardElements();
    }
    const int64_t decoding = Policy().Logits(plan.decode_rows) + (2 * plan.decode_rows * Policy().BlockBytesPerToken());
    return std::max(pass, largest_bucket_ * Policy().element) + saving + decoding;
  }

  // The most that any trained model asks of `cost`: for that many tokens, or for its largest forest.
  int64_t MostOfTrained(int64_t (ModelCosts::*cost)(int64_t) const, int64_t tokens, bool largest_forest) const {
    int64_t most = 0;
    for (const ModelCosts& model : models_) {
      if (model.training) most = std::max(most, (model.*cost)(largest_forest ? model.LargestForest(tokens) : tokens));
    }
    return most;
  }

  int64_t TokensStoredIn(int64_t bytes) const {
    int64_t fewest = std::numeric_limits<int64_t>::max();
    for (const ModelCosts& model : models_) {
      if (model.training) fewest = std::min(fewest, model.TokensStoredIn(bytes));
    }
    return fewest;
  }

 private:
  const EngineSettings& settings_;
  bool cuda_;
  std::vector<ModelCosts> models_;
  ParameterLayout mirrored_;
  int64_t largest_bucket_ = 0;
};

[[noreturn]] void RefuseForMemory(const MemoryPlan& plan, const EngineSettings& settings, bool cuda,
                                  int64_t runtime_bytes) {
  std::string remedy = "Use a smaller model";
  if (settings.micro_batch_tokens) remedy += ", or unset policy.micro_batch_tokens";
  if (settings.kv_cache_tokens) remedy += ", or unset policy.generation.kv_cache_tokens";
  if (settings.memory_limit_gib) remedy += ", or raise cluster.memory_limit_gib";
  throw InputError(absl::StrFormat(
      "this job needs %.1f GiB and has %.1f GiB: %.1f for weights and optimizer state, and %.1f to work on samples of "
      "%d tokens%s. %s",
      Gib(plan.TotalBytes() + runtime_bytes), Gib(plan.usable_bytes + runtime_bytes), Gib(plan.state_bytes),
      Gib(plan.cache_bytes + plan.scratch_bytes + runtime_bytes), settings.max_sequence_length,
      !cuda && settings.policy ? " and to save" : "", remedy));
}

// The fewest pages that generation can work with, or those that the user asks for.
int64_t RequiredPages(const EngineSettings& settings) {
  if (!settings.generates) return 0;
  // A prompt and its response each end in a partly filled page.
  const int64_t one_sample = CeilDiv(settings.max_sequence_length, kPageTokens) + 1;
  if (!settings.kv_cache_tokens) return one_sample;
  if (CeilDiv(*settings.kv_cache_tokens, kPageTokens) < one_sample) {
    throw ConfigError(
        "policy.generation.kv_cache_tokens",
        absl::StrFormat("%d cannot hold one sample of %d tokens; use at least %d", *settings.kv_cache_tokens,
                        settings.max_sequence_length, one_sample * kPageTokens));
  }
  return CeilDiv(*settings.kv_cache_tokens, kPageTokens);
}

}  // namespace

MemoryPlan PlanMemory(const JobShapes& shapes, const EngineSettings& settings, const DeviceBudget& device) {
  const DeviceTraits& traits = device.cuda ? kGpu : kCpu;
  MemoryPlan plan;
  plan.bfloat16 = settings.precision == Precision::kAuto ? device.cuda : settings.precision == Precision::kBfloat16;
  const JobCosts costs(shapes, settings, device.cuda, plan.bfloat16);
  const double limit = std::min(Gib(device.bytes), settings.memory_limit_gib.value_or(Gib(device.bytes)));
  const bool communicates = settings.layouts.policy.Ranks() > 1 || settings.mirrors_policy;
  const int64_t runtime_bytes = traits.runtime_bytes + (device.cuda && communicates ? kCommunicatorBytes : 0);
  plan.usable_bytes = static_cast<int64_t>(limit * kGiB) - runtime_bytes;
  plan.state_bytes = costs.State();

  const int64_t page = costs.Policy().Page();
  const int64_t required_pages = RequiredPages(settings);
  const int64_t whole_batch = settings.max_concurrent_samples * (settings.max_sequence_length + kPageTokens);
  const bool apart = settings.trains_while_generating;
  const auto for_largest_forest = [&](int64_t (ModelCosts::*cost)(int64_t) const) {
    return RoundUp(std::max(costs.MostOfTrained(cost, plan.micro_batch_tokens, /*largest_forest=*/true),
                            costs.MostOfTrained(&ModelCosts::TowerStored, plan.image_tiles, /*largest_forest=*/false)),
                   apart ? page : 1);
  };

  // Halve every batch size until a whole micro-batch's activations can be kept; failing that, they are recomputed.
  // Beside the responses in progress, they may take half of the cache.
  int64_t least_activations = 0;
  int64_t kept = 0;
  int64_t least = 0;
  int64_t room = 0;
  for (int64_t divisor = 1;; divisor *= 2) {
    const int64_t tokens = traits.micro_batch_tokens / divisor;
    plan.micro_batch_tokens = settings.micro_batch_tokens.value_or(std::min(tokens, whole_batch));
    plan.head_rows = std::min(traits.head_rows / divisor, costs.Policy().LargestForest(plan.micro_batch_tokens));
    plan.image_tiles = costs.TilesAtOnce(std::min(plan.micro_batch_tokens, tokens));
    plan.decode_rows =
        settings.generates ? std::min({traits.decode_rows, tokens / 4, settings.max_concurrent_samples}) : 0;
    plan.scratch_bytes = costs.Scratch(plan) + traits.workspace_bytes;
    room = (plan.usable_bytes - plan.state_bytes - plan.scratch_bytes) / page * page;
    least_activations = for_largest_forest(&ModelCosts::StoredForRecomputation);
    least = apart ? (required_pages * page) + least_activations : std::max(required_pages * page, least_activations);
    kept =
        costs.MostOfTrained(&ModelCosts::Stored, std::min(plan.micro_batch_tokens, tokens), /*largest_forest=*/false);
    if (room >= std::max(least, apart ? 2 * kept : kept) || tokens <= kSmallestMicroBatch) break;
  }
  if (room < least) {
    plan.cache_bytes = least;
    RefuseForMemory(plan, settings, device.cuda, runtime_bytes);
  }

  // Take no more than the job could ever use. CPUs share their memory with everything else, so take less there.
  const int64_t all_pages = settings.kv_cache_tokens ? required_pages : plan.decode_rows * required_pages;
  const int64_t page_bytes = std::max(required_pages * page, std::min(all_pages * page, device.cuda ? room : room / 2));
  const int64_t all_activations = for_largest_forest(&ModelCosts::Stored);
  if (apart) {
    const int64_t most = std::min(room / 2 / page * page, room - (required_pages * page));
    const int64_t activations =
        std::max(least_activations, std::min(all_activations <= most ? all_activations : RoundUp(kept, page), most));
    plan.activations_at = std::min(RoundUp(page_bytes, page), room - activations);
    plan.cache_bytes = plan.activations_at + activations;
  } else {
    plan.cache_bytes = std::min(RoundUp(std::max({least, page_bytes, all_activations}), page), room);
  }
  const int64_t pages = (apart ? plan.activations_at : plan.cache_bytes) / page;
  plan.cache_pages = settings.kv_cache_tokens || !settings.generates ? required_pages : pages;
  plan.stored_tokens = costs.TokensStoredIn(plan.cache_bytes - plan.activations_at);
  return plan;
}

}  // namespace reins
