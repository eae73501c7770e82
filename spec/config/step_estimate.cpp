#include "spec/config/step_estimate.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <queue>
#include <span>

#include "base/arithmetic.h"
#include "spec/adapters.h"
#include "spec/h100_costs.h"

namespace reins {
namespace {

using h100::kBytesPerValue;
using h100::PassWork;

double Real(int64_t count) { return static_cast<double>(count); }

// Seconds, and the part of them that is spent waiting for other GPUs.
struct Cost {
  double seconds = 0;
  double waiting = 0;

  Cost operator+(const Cost& other) const { return {seconds + other.seconds, waiting + other.waiting}; }
  Cost operator*(double times) const { return {seconds * times, waiting * times}; }
};

Cost Waiting(double seconds) { return {seconds, seconds}; }

// One rank's view of a model that is spread over the cluster.
struct SpreadModel {
  SpreadModel(const ModelShape& shape, const ParallelLayout& sizes, const ClusterConfig& cluster)
      : share(TensorShare(shape, sizes.tensor)),
        layout(sizes),
        tensor(sizes.tensor, 1, cluster.gpus_per_node, cluster.num_nodes == 1),
        context(sizes.context, sizes.tensor, cluster.gpus_per_node, cluster.num_nodes == 1),
        shards(sizes.TensorGroups(), sizes.tensor, cluster.gpus_per_node, cluster.num_nodes == 1) {}

  // In each direction a block all-reduces twice in its tensor group, and trades rows for heads and back.
  Cost Exchanges(double rows, double passes) const {
    const double layers = Real(share.layers);
    const double bytes_per_column = layers * rows * kBytesPerValue;
    return Waiting(
        tensor.Exchange(2 * 2 * bytes_per_column * Real(share.width), 2 * layers * passes) +
        context.Exchange(bytes_per_column * Real(share.QkvWidth() + share.QueryWidth()), 2 * layers * passes));
  }

  ModelShape share;
  ParallelLayout layout;
  h100::Ring tensor, context, shards;
};

// A step's samples, group by group.
class Samples {
 public:
  explicit Samples(const Workload& workload) : workload_(workload), lengths_(ResponseLengths(workload)) {}

  const Workload& workload() const { return workload_; }
  int64_t size() const { return std::ssize(lengths_); }

  std::span<const int32_t> Group(int64_t index) const {
    return std::span(lengths_).subspan(index % workload_.prompts * workload_.generations, workload_.generations);
  }

  int64_t GroupOfTheLongest() const {
    return (std::ranges::max_element(lengths_) - lengths_.begin()) / workload_.generations;
  }

  // A prompt runs once in each micro-batch that has some of its responses.
  PassWork Work(int64_t micro_batch_tokens) const {
    const double prompt = Real(workload_.prompt_tokens);
    PassWork work;
    for (const double length : lengths_) {
      work.scored_rows += length;
      work.attended += length * (prompt + (length / 2));
    }
    const double room = std::max(Real(micro_batch_tokens) - prompt, 1.0);
    const double trunks = std::min(Real(size()), Real(workload_.prompts) + (work.scored_rows / room));
    work.rows = work.scored_rows + (trunks * prompt);
    work.attended += trunks * prompt * prompt / 2;
    return work;
  }

  // The fraction of response tokens that are in samples of more than `tokens`.
  double LongerThan(int64_t tokens) const {
    double longer = 0;
    for (const int32_t length : lengths_) longer += workload_.prompt_tokens + length > tokens ? length : 0;
    return longer / std::accumulate(lengths_.begin(), lengths_.end(), 0.0);
  }

 private:
  Workload workload_;
  std::vector<int32_t> lengths_;
};

// Passes of one model over a step's samples, which it takes in `calls` equal parts.
class Passes {
 public:
  Passes(const SpreadModel& model, const MemoryPlan& plan, const Samples& samples, int64_t calls)
      : model_(model), calls_(Real(calls)) {
    const int64_t context = model.layout.context;
    const int64_t at_once = CeilDiv(samples.size(), calls);
    // The replica with the most samples sets the pace, and so does the rank with the most heads.
    const double replica = Real(CeilDiv(at_once, model.layout.data)) / Real(samples.size());
    const double heads = Real(CeilDiv(model.share.heads, context)) / Real(model.share.heads);
    const int64_t forest = plan.micro_batch_tokens * context;
    const PassWork all = samples.Work(forest);
    work_ = {.rows = all.rows * replica / Real(context),
             .scored_rows = all.scored_rows * replica / Real(context),
             .attended = all.attended * replica * heads};
    micro_batches_ = std::ceil(replica * std::min(all.rows / Real(forest), Real(samples.size())));
    recomputed_ = plan.stored_tokens < plan.micro_batch_tokens ? 1 : samples.LongerThan(plan.stored_tokens * context);
  }

  Cost Score(bool truncated) const { return Forward(work_, truncated) * calls_; }

  Cost Train(const TrainingSettings& training, bool truncated) const {
    const ModelShape& share = model_.share;
    const double trained = Real(TrainedLayout(share, training).elements);
    const Cost backward = Launched(h100::Backward(share, work_, training.lora.has_value()), 2) +
                          (Forward({.rows = work_.rows, .attended = work_.attended}, false) * recomputed_);
    // Every micro-batch's float32 gradients are scattered while its backward pass runs.
    const double scatter = micro_batches_ * model_.shards.Exchange(sizeof(float) * trained, Real(share.layers));
    const double gather = model_.shards.Exchange(kBytesPerValue * trained, Real(share.layers));
    const Cost update{h100::OptimizerStep(trained / Real(model_.layout.TensorGroups()))};
    return (Forward(work_, truncated) + backward + Waiting(std::max(scatter - backward.seconds, 0.0) + gather) +
            update) *
           calls_;
  }

 private:
  Cost Launched(double device_seconds, double launches_per_forward) const {
    return Cost{std::max(device_seconds, launches_per_forward * micro_batches_ * h100::Launches(model_.share))} +
           model_.Exchanges(work_.rows, micro_batches_);
  }

  Cost Forward(const PassWork& work, bool truncated) const {
    const double truncation = truncated ? h100::Truncation(model_.share, work.scored_rows) : 0;
    return Launched(h100::Forward(model_.share, work) + truncation, 1);
  }

  const SpreadModel& model_;
  double calls_;
  PassWork work_;  // One rank's, in one call.
  double micro_batches_ = 0;
  double recomputed_ = 0;  // The fraction of the work whose activations are not kept.
};

// Continuous batching: a waiting response takes each row that comes free, so the last steps are nearly empty.
Cost Decode(const SpreadModel& model, const std::vector<int32_t>& lengths, int64_t most_rows) {
  std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> ends;
  Cost cost;
  int64_t step = 0;
  for (auto next = lengths.begin(); next != lengths.end() || !ends.empty(); ends.pop()) {
    while (next != lengths.end() && std::ssize(ends) < most_rows) ends.push(step + *next++);
    const double rows = Real(std::ssize(ends));
    cost = cost + ((Cost{h100::DecodeStep(model.share, rows)} + model.Exchanges(rows, 1)) * Real(ends.top() - step));
    step = ends.top();
  }
  return cost;
}

// The time for each step of the tensor group that draws the longest response, with `steps` steps' prompts in hand.
Cost Generate(const SpreadModel& model, const MemoryPlan& plan, const Samples& samples, int64_t steps, bool truncated) {
  const Workload& workload = samples.workload();
  const double prompt = Real(workload.prompt_tokens);
  const int64_t groups = CeilDiv(steps * workload.prompts, model.layout.data);
  std::vector<int32_t> lengths;
  double tokens = 0;
  double cached_reads = 0;
  for (int64_t i = 0, first = samples.GroupOfTheLongest(); i < groups; ++i) {
    const std::span<const int32_t> group = samples.Group(first + i);
    cached_reads += prompt * std::ranges::max(group);
    for (const int32_t length : group) {
      lengths.push_back(length);
      tokens += length;
      cached_reads += Real(length) * (length - 1) / 2;
    }
  }
  const PassWork prefill{.rows = Real(groups) * prompt, .attended = Real(groups) * prompt * prompt / 2};
  const double cached_per_row = (tokens + prefill.rows) / Real(std::ssize(lengths));
  const auto rows_cached = static_cast<int64_t>(Real(plan.cache_pages * kPageTokens) / cached_per_row);
  const Cost rest{h100::Forward(model.share, prefill) + h100::CacheReads(model.share, cached_reads) +
                  (truncated ? h100::Truncation(model.share, tokens) : 0)};
  return (Decode(model, lengths, std::clamp<int64_t>(rows_cached, 1, plan.decode_rows)) + rest +
          model.Exchanges(prefill.rows, std::ceil(prefill.rows / Real(plan.micro_batch_tokens)))) *
         (1 / Real(steps));
}

// Every generator hears all the weights, and each rank of a policy's tensor group sends its share to all that it
// serves.
double TransferWeights(const JobConfig& config, const ModelShape& shape, const JobLayout& layout) {
  const ParallelLayout& policy = layout.trainers.policy;
  const int64_t served = CeilDiv(config.cluster.generators / layout.generator_tensor, policy.TensorGroups());
  const double bytes = kBytesPerValue * Real(TrainedLayout(shape, config.policy.training).elements);
  const double rate = config.cluster.num_nodes == 1 ? h100::kNvlinkRate : h100::kInfinibandRate;
  return bytes * std::max(Real(served) / Real(policy.tensor), 1.0) / rate;
}

}  // namespace

StepEstimate EstimateStep(const JobConfig& config, const JobShapes& shapes, const JobLayout& layout,
                          const DeviceBudget& device, const Workload& workload, bool scores_previous) {
  const ClusterConfig& cluster = config.cluster;
  const std::optional<AsyncConfig>& async = config.rollout.async;
  const bool separate = cluster.generators > 0;
  const Sampling& sampling = config.policy.generation.sampling;
  const bool truncated = sampling.top_p < 1 || sampling.top_k > 0;
  const MemoryPlan plan = PlanMemory(shapes, TrainerSettings(config, layout), device);
  const Samples samples(workload);

  Cost generation;
  if (config.Generates()) {
    const int64_t tensor = separate ? layout.generator_tensor : layout.trainers.policy.tensor;
    const int64_t workers = separate ? cluster.generators : cluster.Trainers();
    // An update that waits for the responses in progress meets the tail in every step.
    const int64_t steps = async && async->in_flight_weight_updates ? 1 + async->max_trajectory_age_steps : 1;
    generation = Generate(SpreadModel(shapes.policy, {.tensor = tensor, .data = workers / tensor}, cluster),
                          separate ? PlanMemory({shapes.policy}, GeneratorSettings(config, layout), device) : plan,
                          samples, steps, truncated);
  }

  Cost scoring;
  Cost training;
  const auto score = [&](const SpreadModel& model, bool cut) {
    scoring = scoring + Passes(model, plan, samples, 1).Score(cut);
  };
  const auto train = [&](const SpreadModel& model, const TrainedModelConfig& trained, bool cut) {
    const int64_t updates = config.Generates() ? CeilDiv(samples.size(), trained.train_global_batch_size) : 1;
    const Cost epoch = Passes(model, plan, samples, updates).Train(trained.training, cut);
    training = training + (epoch * Real(config.EpochsPerStep()));
  };
  const SpreadModel policy(shapes.policy, layout.trainers.policy, cluster);
  if (scores_previous) score(policy, truncated);
  if (config.NeedsReference()) score(policy, false);
  if (config.Trains()) train(policy, config.policy, truncated);
  if (shapes.teacher) score(SpreadModel(*shapes.teacher, layout.trainers.teacher, cluster), false);
  if (shapes.reward) score(SpreadModel(*shapes.reward, layout.trainers.reward, cluster), false);
  if (shapes.value && config.value) {
    const SpreadModel value(*shapes.value, layout.trainers.value, cluster);
    score(value, false);
    train(value, *config.value, false);
  }

  const double learning = scoring.seconds + training.seconds;
  const double transfer = separate ? TransferWeights(config, shapes.policy, layout) : 0;
  return {
      .generation = generation.seconds,
      .scoring = scoring.seconds,
      .training = training.seconds,
      .weight_transfer = transfer,
      .communication = (generation + scoring + training).waiting,
      .total = transfer + (separate && async ? std::max(generation.seconds, learning) : generation.seconds + learning)};
}

int64_t LikelyPeakBytes(const MemoryPlan& plan) {
  // The plan adds up short-lived tensors that never all exist at once. Fitted to docs/performance.md.
  constexpr double kScratchInUse = 0.55;
  return plan.state_bytes + plan.cache_bytes + static_cast<int64_t>(kScratchInUse * Real(plan.scratch_bytes));
}

}  // namespace reins
