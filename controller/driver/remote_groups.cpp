#include "controller/driver/remote_groups.h"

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
  Accumulated AskAbout(const Batch& batch, Method method, const proto::Step& step) {
    WorkerLink::Call call(link_);
    const auto stream = (stub_.*method)(call.context());
    proto::BatchChunk first;
    *first.mutable_step() = step;
    stream->Write(first);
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

  void UpdateWeights() override {}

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

// One call of SaveState. Constructing it waits for the state to be copied.
class RemoteSave {
 public:
  RemoteSave(WorkerLink& link, const proto::StateRequest& request)
      : stub_(link.AwaitChannel()), call_(link), stream_(stub_.SaveState(call_.context(), request)) {
    if (Empty copied; !stream_->Read(&copied)) {
      AwaitFiles();
      throw Error("the worker saved nothing");
    }
  }

  void AwaitFiles() { call_.Check(stream_->Finish()); }

 private:
  proto::Training::Stub stub_;
  WorkerLink::Call call_;
  std::unique_ptr<grpc::ClientReader<Empty>> stream_;
};

class RemoteTraining final : public TrainingGroup {
 public:
  RemoteTraining(WorkerLink& link, proto::Role role) : link_(link), role_(role), actor_(link), worker_(link) {}

  std::vector<float> Score(const Batch& batch) override { return actor_.AskAbout(batch, &Stub::Score, Step()).scores; }

  void BeginStep(const Denominators& denominators) override { actor_.Ask(&Stub::BeginStep, Step(denominators)); }

  Accumulated Accumulate(const Batch& batch) override { return actor_.AskAbout(batch, &Stub::Accumulate, Step()); }

  Applied ApplyStep(const OptimizerRates& rates) override {
    proto::ApplyStepRequest request;
    request.set_role(role_);
    request.set_learning_rate(rates.learning_rate);
    request.set_weight_decay(rates.weight_decay);
    return {actor_.Ask(&Stub::ApplyStep, request).grad_norm()};
  }

  Accumulated Evaluate(const Batch& batch, const Denominators& denominators) override {
    return actor_.AskAbout(batch, &Stub::Evaluate, Step(denominators));
  }

  std::function<void()> BeginSave(const std::filesystem::path& folder, bool with_optimizer) override {
    proto::StateRequest request = State(folder);
    request.set_with_optimizer(with_optimizer);
    return [save = std::make_shared<RemoteSave>(link_, request)] { save->AwaitFiles(); };
  }

  void Load(const std::filesystem::path& folder) override { actor_.Ask(&Stub::LoadState, State(folder)); }

  Metrics Usage() override {
    const proto::NamedValues usage = worker_.Ask(&proto::Worker::Stub::Usage, Empty());
    return {usage.values().begin(), usage.values().end()};
  }

 private:
  using Stub = proto::Training::Stub;

  proto::Step Step(const Denominators& denominators = {}) const {
    proto::Step step;
    step.set_role(role_);
    step.set_tokens(denominators.tokens);
    step.set_sequences(denominators.sequences);
    step.set_positive_tokens(denominators.positive_tokens);
    return step;
  }

  proto::StateRequest State(const std::filesystem::path& folder) const {
    proto::StateRequest request;
    request.set_role(role_);
    request.set_folder(std::filesystem::absolute(folder));
    return request;
  }

  WorkerLink& link_;
  proto::Role role_;
  Remote<proto::Training> actor_;
  Remote<proto::Worker> worker_;
};

void Describe(const Network& network, proto::LoadRequest::Network& message) {
  message.set_config(network.config);
  message.set_scalar_head(network.shape.scalar_head);
  message.set_weights_folder(network.folder);
}

}  // namespace

RemoteGroups LoadGroups(WorkerLink& link, const JobConfig& job, const Model& model,
                        std::function<void()> on_first_token) {
  proto::LoadRequest request;
  request.set_resolved_config(job.resolved_json);
  Describe(model, *request.mutable_policy());
  if (model.value) Describe(*model.value, *request.mutable_value());
  if (model.teacher) Describe(*model.teacher, *request.mutable_teacher());
  request.set_tokenizer_folder(model.tokenizer_folder);
  request.mutable_stop_token_ids()->Add(model.stop_token_ids.begin(), model.stop_token_ids.end());
  const proto::LoadReply reply = Remote<proto::Worker>(link).Ask(&proto::Worker::Stub::Load, request);

  const EngineSettings settings = MakeEngineSettings(job);
  RemoteGroups groups{reply.device(), reply.memory_plan(), std::make_unique<RemoteTraining>(link, proto::POLICY)};
  if (settings.generates) groups.generation = std::make_unique<RemoteGeneration>(link, std::move(on_first_token));
  if (settings.with_reference || model.teacher) {
    groups.reference = std::make_unique<RemoteTraining>(link, proto::REFERENCE);
  }
  if (model.value) groups.value = std::make_unique<RemoteTraining>(link, proto::VALUE);
  return groups;
}

}  // namespace reins
