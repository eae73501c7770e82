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

// Byte counts for one model.
struct ModelCosts {
  int64_t TrainedElements() const { return training ? TrainedLayout(shape, *training).elements : 0; }

  int64_t Frozen() const { return ParameterTable(shape).elements * element; }

  // Master, gradient and two moments, and the weight itself unless that is the master.
  int64_t State() const {
    const int64_t trained = TrainedElements() * ((4 * kFloat) + (element == kFloat ? 0 : element));
    return trained + (training && !training->lora ? 0 : Frozen());
  }

  int64_t Page() const { return shape.layers * 2 * kPageTokens * shape.KvWidth() * element; }

  // What a forward pass leaves in the cache: everything, or each block's input alone.
  int64_t Stored(int64_t tokens) const { return InCache(tokens * BlockBytesPerToken()); }
  int64_t StoredForRecomputation(int64_t tokens) const { return InCache(tokens * kFloat * shape.width); }
  int64_t TokensStoredIn(int64_t bytes) const { return (bytes - InCache(0)) / (shape.layers * BlockBytesPerToken()); }

  // One block's pass; in training its backward pass, with that block recomputed.
  int64_t Pass(int64_t tokens) const {
    const int64_t q = shape.QueryWidth();
    const int64_t forward = BlockBytesPerToken() + (2 * kFloat * shape.width) +
                            (element * ((5 * shape.width) + shape.QkvWidth() + (2 * q) + shape.mlp_width));
    // Flash attention pads its float32 query gradient, and keeps up to a head's worth for each multiprocessor.
    const int64_t query_gradient = fused ? (5 * q) + (kMostMultiprocessors * shape.head_dim) : 0;
    const int64_t backward =
        (element * ((3 * shape.QkvWidth()) + (2 * q))) + (kFloat * (query_gradient + (shape.layers * shape.heads)));
    const int64_t dropout =
        training && training->lora && training->lora->dropout > 0 ? 3 * element * shape.mlp_width : 0;
    // Plain libtorch operations keep several intermediate results where a fused kernel keeps none.
    const int64_t temporaries = fused ? 0 : kFloat * ((6 * shape.mlp_width) + (4 * 128 * shape.heads));
    return tokens * (forward + (training ? backward : 0) + dropout + temporaries);
  }

  int64_t Logits(int64_t rows) const {
    const bool head_is_adapted = training && training->lora && AdaptsModule(*training->lora, "lm_head");
    const int64_t per_logit = (fused ? kFloat + element : 6 * kFloat) + (head_is_adapted ? 3 * kFloat : 0);
    return rows * (shape.scalar_head ? 1 : shape.vocab) * per_logit;
  }

  // The tensors of BlockActivations.
  int64_t BlockBytesPerToken() const {
    return (2 * kFloat * shape.width) +
           (element * ((2 * shape.width) + shape.QkvWidth() + shape.QueryWidth() + (2 * shape.mlp_width)));
  }
  int64_t InCache(int64_t per_block) const { return shape.layers * (per_block + (8 * kActivationAlignment)); }

  const ModelShape& shape;
  std::optional<TrainingSettings> training;
  int64_t element;
  bool fused;
};

// The worker's models, which take turns in the cache and the scratch memory.
class JobCosts {
 public:
  JobCosts(const JobShapes& shapes, const EngineSettings& settings, bool cuda, bool bfloat16)
      : settings_(settings), cuda_(cuda), with_teacher_(shapes.teacher.has_value()) {
    const auto add = [&](const ModelShape& shape, const std::optional<TrainingSettings>& training) {
      models_.push_back({shape, training, bfloat16 ? 2 : kFloat, cuda && bfloat16});
    };
    add(shapes.policy, settings.policy);
    if (shapes.value) add(*shapes.value, settings.value);
    if (shapes.teacher) add(*shapes.teacher, std::nullopt);
  }

  const ModelCosts& Policy() const { return models_.front(); }

  // With LoRA the reference is the policy's own frozen base.
  bool CopiesReference() const { return settings_.with_reference && settings_.policy && !settings_.policy->lora; }

  int64_t State() const {
    int64_t bytes = CopiesReference() ? Policy().Frozen() : 0;
    for (const ModelCosts& model : models_) bytes += model.State();
    return bytes;
  }

  int64_t Scratch(const MemoryPlan& plan, int64_t tokens) const {
    int64_t pass = 0;
    int64_t saving = 0;
    for (const ModelCosts& model : models_) {
      pass = std::max(pass, model.Pass(tokens) + model.Logits(plan.head_rows));
      // A checkpoint is written from a copy in host memory, which CPUs have to find among the same bytes.
      if (!cuda_) saving += 3 * kFloat * model.TrainedElements();
    }
    const int64_t teacher = with_teacher_ ? models_.back().Logits(plan.head_rows) : 0;
    const int64_t decoding = Policy().Logits(plan.decode_rows) + (2 * plan.decode_rows * Policy().BlockBytesPerToken());
    return pass + teacher + saving + decoding;
  }

  // The most that any trained model asks of `cost`.
  int64_t MostOfTrained(int64_t (ModelCosts::*cost)(int64_t) const, int64_t tokens) const {
    int64_t most = 0;
    for (const ModelCosts& model : models_) most = std::max(most, model.training ? (model.*cost)(tokens) : 0);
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
  bool with_teacher_;
  std::vector<ModelCosts> models_;
};

[[noreturn]] void RefuseForMemory(const MemoryPlan& plan, const EngineSettings& settings, int64_t runtime_bytes) {
  std::string remedy = "Use a smaller model";
  if (plan.state_bytes < plan.usable_bytes) remedy += ", or lower policy.max_total_sequence_length";
  if (settings.policy && !settings.policy->lora)
    remedy += ", or train with LoRA (policy.dtensor_cfg.lora_cfg.enabled=true)";
  if (settings.micro_batch_tokens) remedy += ", or unset policy.micro_batch_tokens";
  if (settings.kv_cache_tokens) remedy += ", or unset policy.generation.kv_cache_tokens";
  if (settings.memory_limit_gib) remedy += ", or raise cluster.memory_limit_gib";
  throw InputError(absl::StrFormat(
      "this job needs %.1f GiB and has %.1f GiB: %.1f for weights and optimizer state, and %.1f to work on samples of "
      "%d tokens. %s",
      Gib(plan.TotalBytes() + runtime_bytes), Gib(plan.usable_bytes + runtime_bytes), Gib(plan.state_bytes),
      Gib(plan.cache_bytes + plan.scratch_bytes + runtime_bytes), settings.max_sequence_length, remedy));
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
  plan.usable_bytes = static_cast<int64_t>(limit * kGiB) - traits.runtime_bytes;
  plan.state_bytes = costs.State();

  const int64_t page = costs.Policy().Page();
  const int64_t required_pages = RequiredPages(settings);
  const int64_t indivisible =
      settings.max_sequence_length * (settings.policy && TakesPairs(settings.policy->loss) ? 2 : 1);
  const int64_t whole_batch = settings.max_concurrent_samples * (settings.max_sequence_length + kPageTokens);
  const auto largest_forest = [&] { return std::max(plan.micro_batch_tokens, indivisible); };

  // Halve every batch size until a whole micro-batch's activations can be kept; failing that, they are recomputed.
  int64_t least = 0;
  int64_t room = 0;
  for (int64_t divisor = 1;; divisor *= 2) {
    const int64_t tokens = traits.micro_batch_tokens / divisor;
    plan.micro_batch_tokens = settings.micro_batch_tokens.value_or(std::min(tokens, whole_batch));
    plan.head_rows = std::min(traits.head_rows / divisor, largest_forest());
    plan.decode_rows =
        settings.generates ? std::min({traits.decode_rows, tokens / 4, settings.max_concurrent_samples}) : 0;
    plan.scratch_bytes = costs.Scratch(plan, largest_forest()) + traits.workspace_bytes;
    room = (plan.usable_bytes - plan.state_bytes - plan.scratch_bytes) / page * page;
    least = std::max(required_pages * page, costs.MostOfTrained(&ModelCosts::StoredForRecomputation, largest_forest()));
    const int64_t kept = costs.MostOfTrained(&ModelCosts::Stored, std::min(plan.micro_batch_tokens, tokens));
    if (room >= std::max(least, kept) || tokens <= kSmallestMicroBatch) break;
  }
  if (room < least) {
    plan.cache_bytes = least;
    RefuseForMemory(plan, settings, traits.runtime_bytes);
  }

  // Take no more than the job could ever use. CPUs share their memory with everything else, so take less there.
  const int64_t all_pages = settings.kv_cache_tokens ? required_pages : plan.decode_rows * required_pages;
  const int64_t wanted = std::max({least, std::min(all_pages * page, device.cuda ? room : room / 2),
                                   costs.MostOfTrained(&ModelCosts::Stored, largest_forest())});
  plan.cache_bytes = std::min(RoundUp(wanted, page), room);
  plan.cache_pages = settings.kv_cache_tokens || !settings.generates ? required_pages : plan.cache_bytes / page;
  plan.stored_tokens = costs.TokensStoredIn(plan.cache_bytes);
  return plan;
}

}  // namespace reins
