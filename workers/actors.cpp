#include "workers/actors.h"

#include "base/error.h"
#include "proto/chunks.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"

namespace reins {
namespace {

using google::protobuf::Empty;
using grpc::ServerContext;
using grpc::Status;
using ScoreStream = grpc::ServerReaderWriter<proto::ScoreChunk, proto::BatchChunk>;

// A stream that its caller abandoned ends like any other, but what came of it must not reach the engine.
template <typename Value, typename Chunk, typename Stream>
Value ReceiveWhole(const ServerContext& context, Stream& stream) {
  Value value = Receive<Value, Chunk>(stream);
  if (context.IsCancelled()) throw Error("the caller has left");
  return value;
}

Status Score(EngineThread& thread, const ServerContext& context, ScoreStream& stream,
             const std::function<Accumulated(Engine&, const Batch&)>& score) {
  return Handle([&] {
    const auto batch = ReceiveWhole<Batch, proto::BatchChunk>(context, stream);
    Accumulated scores;
    thread.CallWhenIdle([&](Engine& engine) { scores = score(engine, batch); });
    Send(scores, WriteTo(stream));
  });
}

class GenerationActor final : public proto::Generation::Service {
 public:
  explicit GenerationActor(EngineThread& thread) : thread_(thread) {}

  Status Submit(ServerContext* context, grpc::ServerReader<proto::RequestChunk>* stream, Empty*) override {
    return Handle([&] {
      auto requests = ReceiveWhole<std::vector<GroupRequest>, proto::RequestChunk>(*context, *stream);
      thread_.Call([&](Engine& engine) {
        for (GroupRequest& request : requests) engine.Submit(std::move(request));
      });
    });
  }

  Status Finished(ServerContext* context, const Empty*, grpc::ServerWriter<proto::GeneratedChunk>* stream) override {
    return Handle([&] {
      while (!context->IsCancelled()) {
        const EngineThread::Generated generated = thread_.TakeGenerated(kCancelPollInterval);
        if (generated.first_token) {
          proto::GeneratedChunk notice;
          notice.set_first_token(true);
          stream->Write(notice);
        }
        for (const GeneratedGroup& group : generated.groups) Send(group, WriteTo(*stream));
      }
    });
  }

 private:
  EngineThread& thread_;
};

class PolicyActor final : public proto::Policy::Service {
 public:
  explicit PolicyActor(EngineThread& thread) : thread_(thread) {}

  Status LogProbs(ServerContext* context, ScoreStream* stream) override {
    return Score(thread_, *context, *stream,
                 [](Engine& engine, const Batch& batch) { return Accumulated{engine.PolicyLogProbs(batch)}; });
  }

  Status BeginStep(ServerContext*, const proto::BeginStepRequest* request, Empty*) override {
    return OnEngine([&](Engine& engine) { engine.BeginStep({request->tokens(), request->sequences()}); });
  }

  Status Accumulate(ServerContext* context, ScoreStream* stream) override {
    return Score(thread_, *context, *stream, &Engine::Accumulate);
  }

  Status ApplyStep(ServerContext*, const proto::ApplyStepRequest* request, proto::ApplyStepReply* reply) override {
    return OnEngine([&](Engine& engine) {
      reply->set_grad_norm(engine.ApplyStep({request->learning_rate(), request->weight_decay()}).grad_norm);
    });
  }

  Status SaveWeights(ServerContext*, const proto::SaveWeightsRequest* request, Empty*) override {
    return OnEngine([&](Engine& engine) { engine.SaveWeights(request->folder()); });
  }

 private:
  Status OnEngine(const std::function<void(Engine&)>& work) {
    return Handle([&] { thread_.CallWhenIdle(work); });
  }

  EngineThread& thread_;
};

class ReferenceActor final : public proto::Reference::Service {
 public:
  explicit ReferenceActor(EngineThread& thread) : thread_(thread) {}

  Status LogProbs(ServerContext* context, ScoreStream* stream) override {
    return Score(thread_, *context, *stream,
                 [](Engine& engine, const Batch& batch) { return Accumulated{engine.ReferenceLogProbs(batch)}; });
  }

 private:
  EngineThread& thread_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeActors(EngineThread& engine) {
  std::vector<std::unique_ptr<grpc::Service>> actors;
  actors.push_back(std::make_unique<GenerationActor>(engine));
  actors.push_back(std::make_unique<PolicyActor>(engine));
  actors.push_back(std::make_unique<ReferenceActor>(engine));
  return actors;
}

}  // namespace reins
