#include "controller/driver/remote_training.h"

#include <algorithm>
#include <numeric>

#include "algorithms/training_call.h"
#include "base/error.h"
#include "proto/chunks.h"
#include "proto/worker.grpc.pb.h"

namespace reins {
namespace {

using google::protobuf::Empty;
using Stub = proto::Training::Stub;
using Names = std::vector<std::string>;

// The per-token columns that each loss reads besides the mask, as engine/engine.h lists them.
struct ColumnsRead {
  Names operator()(const PolicyLossSettings& loss) const {
    Names names{column::kAdvantage, column::kGenerationLogProb, column::kPreviousLogProb};
    if (loss.kl_penalty != 0) names.emplace_back(column::kReferenceLogProb);
    return names;
  }
  Names operator()(const ValueLossSettings&) const { return {column::kReturn, column::kPreviousValue}; }
  Names operator()(const DpoLossSettings&) const { return {column::kReferenceLogProb}; }
  Names operator()(const SupervisedLossSettings&) const { return {}; }
  Names operator()(const RewardModelLossSettings&) const { return {}; }
  Names operator()(const DistillationLossSettings&) const { return {}; }
};

// An absent mask counts as all ones, which is what a rollout's usually is.
bool NeedsMask(const BatchPart& part) {
  const auto mask = part.whole.per_token.find(column::kTokenMask);
  return mask != part.whole.per_token.end() && std::ranges::any_of(part.samples, [&](int32_t sample) {
           const std::span<const float> values = part.ValuesOf(sample, mask->second);
           return std::ranges::count(values, 1.0F) != std::ssize(values);
         });
}

// Puts a replica's scores, as they arrive, where its samples lie in the whole batch's.
class ScoreScatter {
 public:
  ScoreScatter(std::span<const int32_t> samples, std::span<const int64_t> offsets, std::vector<float>& whole)
      : samples_(samples), offsets_(offsets), whole_(whole) {}

  void Add(std::span<const float> scores) {
    while (!scores.empty()) {
      if (Done()) throw Error("a worker gave more scores than it was asked for");
      const auto count = std::min<int64_t>(std::ssize(scores), end_ - next_);
      std::copy_n(scores.data(), count, whole_.data() + next_);
      next_ += count;
      scores = scores.subspan(count);
    }
  }

  bool Done() {
    for (; next_ == end_ && !samples_.empty(); samples_ = samples_.subspan(1)) {
      next_ = offsets_[samples_.front()];
      end_ = offsets_[samples_.front() + 1];
    }
    return next_ == end_;
  }

 private:
  std::span<const int32_t> samples_;  // Not yet begun.
  std::span<const int64_t> offsets_;
  std::vector<float>& whole_;
  int64_t next_ = 0;
  int64_t end_ = 0;
};

// One call of SaveState. Constructing it waits for the state to be copied. From then on it stands apart from the team,
// so that a later failure does not cost a checkpoint which is nearly written.
class RemoteSave {
 public:
  RemoteSave(WorkerLink& link, CallSet& team_calls, const proto::StateRequest& request)
      : stub_(link.AwaitChannel()), call_(link), stream_(stub_.SaveState(call_.context(), request)) {
    team_calls.Add(call_.context());
    Empty copied;
    const bool began = stream_->Read(&copied);
    team_calls.Remove(call_.context());
    if (began) return;
    if (!team_calls.cancelled()) AwaitFiles();
    throw Error("the worker saved nothing");
  }

  void AwaitFiles() { call_.Check(stream_->Finish()); }

 private:
  Stub stub_;
  WorkerLink::Call call_;
  std::unique_ptr<grpc::ClientReader<Empty>> stream_;
};

proto::Step StepOf(Role role, const Denominators& denominators) {
  proto::Step step;
  step.set_role(static_cast<proto::Role>(role));
  step.set_tokens(denominators.tokens);
  step.set_sequences(denominators.sequences);
  step.set_positive_tokens(denominators.positive_tokens);
  return step;
}

proto::StateRequest StateOf(Role role, const std::filesystem::path& folder) {
  proto::StateRequest request;
  request.set_role(static_cast<proto::Role>(role));
  request.set_folder(std::filesystem::absolute(folder));
  return request;
}

// Returns the first rank's reply.
template <typename Request, typename Reply>
Reply AskAll(RemoteTeam& team, grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*),
             const Request& request) {
  Reply first;
  team.Run([&](int64_t rank, WorkerLink& link) {
    Reply reply = Ask(link, team.calls(), method, request);
    if (rank == 0) first = std::move(reply);
  });
  return first;
}

}  // namespace

template <typename Method>
Accumulated RemoteTraining::AskAbout(const Batch& batch, Method method, const Names& columns,
                                     const Denominators& denominators) {
  const ParallelLayout& layout = options_.layout;
  const auto shares = SplitBatch(batch, layout.data, options_.pairs ? 2 : 1, SequenceCost::Of(options_.shape));
  const std::vector<int64_t> offsets = batch.TokenOffsets();
  std::vector<int64_t> score_offsets = offsets;
  const bool one_a_sample = options_.role != Role::kValue && options_.shape.scalar_head;
  if (one_a_sample) std::iota(score_offsets.begin(), score_offsets.end(), 0);

  Accumulated whole{.scores = std::vector<float>(score_offsets.back())};
  std::vector<Metrics> metrics(shares.size());
  trainers_.Run([&](int64_t rank, WorkerLink& link) {
    const int64_t replica = rank / layout.ReplicaSize();
    const bool leads = rank % layout.ReplicaSize() == 0;
    Stub stub(link.AwaitChannel());
    WorkerLink::Call call(link, trainers_.calls());
    const auto stream = (stub.*method)(call.context());
    proto::BatchChunk first;
    *first.mutable_step() = StepOf(options_.role, denominators);
    first.set_follows(!leads);
    stream->Write(first);
    BatchPart part{batch, offsets};
    if (leads) {
      part.samples = shares[replica];
      std::ranges::copy_if(columns, std::back_inserter(part.token_columns),
                           [&](const std::string& name) { return batch.per_token.contains(name); });
      if (NeedsMask(part)) part.token_columns.emplace_back(column::kTokenMask);
      Send(part, WriteTo(*stream));
    }
    stream->WritesDone();

    ScoreScatter scores(part.samples, score_offsets, whole.scores);
    for (proto::ScoreChunk chunk; stream->Read(&chunk);) {
      scores.Add({chunk.scores().data(), static_cast<size_t>(chunk.scores_size())});
      metrics[replica].insert(chunk.metrics().begin(), chunk.metrics().end());
    }
    call.Check(stream->Finish());
    if (!scores.Done()) throw Error("a worker gave fewer scores than it was asked for");
  });
  for (const Metrics& own : metrics) MergeMetrics(own, 1, whole.metrics);
  return whole;
}

std::vector<float> RemoteTraining::Score(const Batch& batch) { return AskAbout(batch, &Stub::Score, {}).scores; }

// It has no result, so the next call need not wait for the slowest rank's, and tells of any failure.
void RemoteTraining::BeginStep(const Denominators& denominators) {
  trainers_.Post(0, std::ssize(trainers_.links()),
                 [step = StepOf(options_.role, denominators), calls = trainers_.calls()](int64_t, WorkerLink& link) {
                   Ask(link, calls, &Stub::BeginStep, step);
                 });
}

Accumulated RemoteTraining::Accumulate(const Batch& batch) { return AskAbout(batch, &Stub::Accumulate, LossColumns()); }

Applied RemoteTraining::ApplyStep(const OptimizerRates& rates) {
  proto::ApplyStepRequest request;
  request.set_role(static_cast<proto::Role>(options_.role));
  request.set_learning_rate(rates.learning_rate);
  request.set_weight_decay(rates.weight_decay);
  Applied applied;
  options_.change_weights([&] {
    const proto::ApplyStepReply reply = AskAll(trainers_, &Stub::ApplyStep, request);
    applied.grad_norm = reply.grad_norm();
    return reply.weight_version();
  });
  return applied;
}

Accumulated RemoteTraining::Evaluate(const Batch& batch, const Denominators& denominators) {
  return AskAbout(batch, &Stub::Evaluate, LossColumns(), denominators);
}

std::function<void()> RemoteTraining::BeginSave(const std::filesystem::path& folder, bool with_optimizer) {
  std::vector<std::shared_ptr<RemoteSave>> saves(trainers_.links().size());
  trainers_.Run([&](int64_t rank, WorkerLink& link) {
    proto::StateRequest request = StateOf(options_.role, folder);
    request.set_with_optimizer(with_optimizer);
    request.set_with_precision(rank == 0);
    saves[rank] = std::make_shared<RemoteSave>(link, *trainers_.calls(), request);
  });
  return [saves] {
    // Even after a failure it waits for all, or a rank might still be writing into a folder that is being removed.
    std::exception_ptr failure;
    for (const std::shared_ptr<RemoteSave>& save : saves) {
      try {
        save->AwaitFiles();
      } catch (const Error&) {
        if (!failure) failure = std::current_exception();
      }
    }
    if (failure) std::rethrow_exception(failure);
  };
}

void RemoteTraining::Load(const std::filesystem::path& folder) {
  options_.change_weights(
      [&] { return AskAll(trainers_, &Stub::LoadState, StateOf(options_.role, folder)).weight_version(); });
}

Names RemoteTraining::LossColumns() const {
  return options_.loss ? std::visit(ColumnsRead{}, *options_.loss) : Names{};
}

}  // namespace reins
