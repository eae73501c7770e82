#include "spec/memory_plan.h"

#include <absl/strings/str_format.h>

#include <algorithm>

#include "base/arithmetic.h"
#include "base/error.h"
#include "spec/parameters.h"

namespace reins {
namespace {

constexpr int64_t kMiB = int64_t{1} << 20;
constexpr int64_t kGiB = int64_t{1} << 30;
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

// Byte counts for one model in one precision.
class Costs {
 public:
  Costs(const ModelShape& shape, const DeviceTraits& traits, bool bfloat16, bool fused)
      : shape_(shape), traits_(traits), element_(bfloat16 ? 2 : kFloat), fused_(fused) {}

  int64_t State(bool with_reference) const {
    // Master, gradient and two moments. In float32 the master is also the weight.
    const int64_t copies = (element_ == kFloat ? 0 : 1) + (with_reference ? 1 : 0);
    return ParameterTable(shape_).elements * ((4 * kFloat) + (copies * element_));
  }

  // The next three are per layer.
  int64_t Page() const { return 2 * kPageTokens * shape_.KvWidth() * element_; }
  int64_t Stored(int64_t tokens) const { return (tokens * StoredPerToken()) + kStoredSlack; }
  int64_t StoredForRecomputation(int64_t tokens) const { return (tokens * kFloat * shape_.width) + kStoredSlack; }

  int64_t TokensStoredIn(int64_t layer_bytes) const { return (layer_bytes - kStoredSlack) / StoredPerToken(); }

  int64_t Scratch(const MemoryPlan& plan, int64_t longest_sample) const {
    const int64_t q = shape_.QueryWidth();
    // One block's backward pass, with that block recomputed. Flash attention pads its float32 query gradient.
    const int64_t gradients = (2 * kFloat * shape_.width) +
                              (element_ * ((5 * shape_.width) + (4 * shape_.QkvWidth()) + (4 * q) + shape_.mlp_width));
    const int64_t attention = kFloat * ((5 * q) + (shape_.layers * shape_.heads));
    // Plain libtorch operations keep several intermediate results where a fused kernel keeps none.
    const int64_t temporaries = fused_ ? 0 : kFloat * ((6 * shape_.mlp_width) + (4 * 256 * shape_.heads));
    const int64_t logit = fused_ ? kFloat + element_ : 6 * kFloat;

    const int64_t tokens = std::max(plan.micro_batch_tokens, longest_sample);
    const int64_t training =
        (tokens * (StoredPerToken() + gradients + attention + temporaries)) + (plan.head_rows * shape_.vocab * logit);
    const int64_t decoding = plan.decode_rows * ((shape_.vocab * logit) + (2 * StoredPerToken()));
    return training + decoding + traits_.workspace_bytes;
  }

 private:
  static constexpr int64_t kStoredSlack = 8 * kActivationAlignment;

  // The tensors of BlockActivations.
  int64_t StoredPerToken() const {
    return (2 * kFloat * shape_.width) +
           (element_ * ((2 * shape_.width) + shape_.QkvWidth() + shape_.QueryWidth() + (2 * shape_.mlp_width)));
  }

  const ModelShape& shape_;
  const DeviceTraits& traits_;
  int64_t element_;
  bool fused_;
};

double Gib(int64_t bytes) { return static_cast<double>(bytes) / kGiB; }

[[noreturn]] void RefuseForMemory(const MemoryPlan& plan, const EngineSettings& settings, int64_t runtime_bytes) {
  std::string remedy = "Use a smaller model";
  if (plan.state_bytes < plan.usable_bytes) remedy += ", or lower policy.max_total_sequence_length";
  if (settings.with_reference) remedy += ", or drop the reference model with loss_fn.reference_policy_kl_penalty=0";
  if (settings.micro_batch_tokens) remedy += ", or unset policy.micro_batch_tokens";
  if (settings.kv_cache_tokens) remedy += ", or unset policy.generation.kv_cache_tokens";
  if (settings.memory_limit_gib) remedy += ", or raise cluster.memory_limit_gib";
  throw InputError(absl::StrFormat(
      "this job needs %.1f GiB and has %.1f GiB: %.1f for weights and optimizer state, and %.1f to work on samples of "
      "%d tokens. %s",
      Gib(plan.TotalBytes() + runtime_bytes), Gib(plan.usable_bytes + runtime_bytes), Gib(plan.state_bytes),
      Gib(plan.cache_bytes + plan.scratch_bytes + runtime_bytes), settings.max_sequence_length, remedy));
}

}  // namespace

MemoryPlan PlanMemory(const ModelShape& shape, const EngineSettings& settings, const DeviceBudget& device) {
  const DeviceTraits& traits = device.cuda ? kGpu : kCpu;
  const int64_t longest = settings.max_sequence_length;

  MemoryPlan plan;
  plan.bfloat16 = settings.precision == Precision::kAuto ? device.cuda : settings.precision == Precision::kBfloat16;
  const Costs costs(shape, traits, plan.bfloat16, /*fused=*/device.cuda && plan.bfloat16);
  const double limit = std::min(Gib(device.bytes), settings.memory_limit_gib.value_or(Gib(device.bytes)));
  plan.usable_bytes = static_cast<int64_t>(limit * kGiB) - traits.runtime_bytes;
  plan.state_bytes = costs.State(settings.with_reference);

  // A prompt and its response each end in a partly filled page.
  const int64_t pages_a_sample = CeilDiv(longest, kPageTokens) + 1;
  const int64_t asked_pages = CeilDiv(settings.kv_cache_tokens.value_or(0), kPageTokens);
  if (settings.kv_cache_tokens && asked_pages < pages_a_sample) {
    throw ConfigError("policy.generation.kv_cache_tokens",
                      absl::StrFormat("%d cannot hold one sample of %d tokens; use at least %d",
                                      *settings.kv_cache_tokens, longest, pages_a_sample * kPageTokens));
  }

  // Halve every batch size until a whole micro-batch's activations can be kept; failing that, they are recomputed.
  int64_t least = 0;
  int64_t room = 0;
  for (int64_t divisor = 1;; divisor *= 2) {
    const int64_t tokens = traits.micro_batch_tokens / divisor;
    plan.micro_batch_tokens =
        settings.micro_batch_tokens.value_or(std::min(tokens, settings.max_concurrent_responses * (longest + 64)));
    plan.head_rows = std::min(traits.head_rows / divisor, std::max(plan.micro_batch_tokens, longest));
    plan.decode_rows = std::min({traits.decode_rows, tokens / 4, settings.max_concurrent_responses});
    plan.scratch_bytes = costs.Scratch(plan, longest);
    room = (plan.usable_bytes - plan.state_bytes - plan.scratch_bytes) / shape.layers;
    least = RoundUp(std::max(std::max(pages_a_sample, asked_pages) * costs.Page(),
                             costs.StoredForRecomputation(std::max(plan.micro_batch_tokens, longest))),
                    costs.Page());
    if (room >= std::max(least, costs.Stored(std::min(plan.micro_batch_tokens, tokens)) + costs.Page())) break;
    if (tokens <= kSmallestMicroBatch) break;
  }
  if (room < least) {
    plan.cache_bytes = least * shape.layers;
    RefuseForMemory(plan, settings, traits.runtime_bytes);
  }

  // Take no more than the job could ever use. CPUs share their memory with everything else, so take less there.
  const int64_t all_pages = settings.kv_cache_tokens ? asked_pages : plan.decode_rows * pages_a_sample;
  const int64_t for_generation = std::min(all_pages * costs.Page(), device.cuda ? room : room / 2);
  const int64_t wanted = std::max({least, for_generation, costs.Stored(std::max(plan.micro_batch_tokens, longest))});
  const int64_t pages = std::min(CeilDiv(wanted, costs.Page()), room / costs.Page());
  plan.cache_bytes = pages * costs.Page() * shape.layers;
  plan.cache_pages = settings.kv_cache_tokens ? asked_pages : pages;
  plan.stored_tokens = costs.TokensStoredIn(pages * costs.Page());
  return plan;
}

}  // namespace reins
