#include "controller/remote_groups.h"

#include "base/error.h"
#include "proto/chunks.h"
#include "proto/worker.grpc.pb.h"

namespace reins {
namespace {

using google::protobuf::Empty;

// A stub of one of the worker's services, whose calls end when the link does.
template <typename Service>
class Remote {
 public:
  using Stub = typename Service::Stub;

  explicit Remote(WorkerLink& link) : link_(link), stub_(link.AwaitChannel()) {}

  template <typename Request, typename Reply>
  Reply Ask(grpc::Status (Stub::*method)(grpc::ClientContext*, const Request&, Reply*), const Request& request) {
    WorkerLink::Call call(link_);
    Reply reply;
    call.Check((stub_.*method)(call.context(), request, &reply));
    return reply;
  }

  template <typename Method>
  Accumulated Score(Method method, const Batch& batch) {
    WorkerLink::Call call(link_);
    const auto stream = (stub_.*method)(call.context());
    Send(batch, WriteTo(*stream));
    stream->WritesDone();
    auto scores = Receive<Accumulated, proto::ScoreChunk>(*stream);
    call.Check(stream->Finish());
    return scores;
  }

 private:
  WorkerLink& link_;
  Stub stub_;
};

class RemoteGeneration final : public GenerationGroup {
 public:
  RemoteGeneration(WorkerLink& link, std::function<void()> on_first_token)
      : link_(link),
        on_first_token_(std::move(on_first_token)),
        stub_(link.AwaitChannel()),
        finished_call_(link),
        finished_(stub_.Finished(finished_call_.context(), {})) {}

  void Submit(const std::vector<GroupRequest>& requests) override {
    WorkerLink::Call call(link_);
    Empty reply;
    const auto stream = stub_.Submit(call.context(), &reply);
    Send(requests, WriteTo(*stream));
    stream->WritesDone();
    call.Check(stream->Finish());
  }

  GeneratedGroup Next() override {
    GeneratedGroup group;
    for (proto::GeneratedChunk chunk; finished_->Read(&chunk);) {
      if (chunk.first_token()) on_first_token_();
      Append(chunk, group);
      if (chunk.ends_group()) return group;
    }
    finished_call_.Check(finished_->Finish());
    throw Error("the worker has stopped generating");
  }

 private:
  WorkerLink& link_;
  std::function<void()> on_first_token_;
  proto::Generation::Stub stub_;
  WorkerLink::Call finished_call_;  // Destroying its context cancels the stream.
  std::unique_ptr<grpc::ClientReader<proto::GeneratedChunk>> finished_;
};

class RemotePolicy final : public PolicyGroup {
 public:
  explicit RemotePolicy(WorkerLink& link) : policy_(link), worker_(link) {}

  std::vector<float> LogProbs(const Batch& batch) override { return policy_.Score(&Stub::LogProbs, batch).log_probs; }

  void BeginStep(const Denominators& denominators) override {
    proto::BeginStepRequest request;
    request.set_tokens(denominators.tokens);
    request.set_sequences(denominators.sequences);
    policy_.Ask(&Stub::BeginStep, request);
  }

  Accumulated Accumulate(const Batch& batch) override { return policy_.Score(&Stub::Accumulate, batch); }

  Applied ApplyStep(const OptimizerRates& rates) override {
    proto::ApplyStepRequest request;
    request.set_learning_rate(rates.learning_rate);
    request.set_weight_decay(rates.weight_decay);
    return {policy_.Ask(&Stub::ApplyStep, request).grad_norm()};
  }

  void SaveWeights(const std::filesystem::path& folder) override {
    proto::SaveWeightsRequest request;
    request.set_folder(std::filesystem::absolute(folder));
    policy_.Ask(&Stub::SaveWeights, request);
  }

  Metrics Usage() override {
    const proto::NamedValues usage = worker_.Ask(&proto::Worker::Stub::Usage, Empty());
    return {usage.values().begin(), usage.values().end()};
  }

 private:
  using Stub = proto::Policy::Stub;

  Remote<proto::Policy> policy_;
  Remote<proto::Worker> worker_;
};

class RemoteReference final : public ScoringGroup {
 public:
  explicit RemoteReference(WorkerLink& link) : reference_(link) {}

  std::vector<float> LogProbs(const Batch& batch) override {
    return reference_.Score(&proto::Reference::Stub::LogProbs, batch).log_probs;
  }

 private:
  Remote<proto::Reference> reference_;
};

}  // namespace

RemoteGroups LoadGroups(WorkerLink& link, const JobConfig& job, const Model& model,
                        std::function<void()> on_first_token) {
  proto::LoadRequest request;
  request.set_resolved_config(job.resolved_json);
  request.set_model_config(model.config);
  request.set_weights_folder(model.folder);
  request.set_tokenizer_folder(model.tokenizer_folder);
  request.mutable_stop_token_ids()->Add(model.stop_token_ids.begin(), model.stop_token_ids.end());
  const proto::LoadReply reply = Remote<proto::Worker>(link).Ask(&proto::Worker::Stub::Load, request);

  return {.device = reply.device(),
          .memory_plan = reply.memory_plan(),
          .policy = std::make_unique<RemotePolicy>(link),
          .generation = std::make_unique<RemoteGeneration>(link, std::move(on_first_token)),
          .reference = job.NeedsReference() ? std::make_unique<RemoteReference>(link) : nullptr};
}

}  // namespace reins
