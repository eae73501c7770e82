#include "workers/actors.h"

#include "base/disk.h"
#include "base/files.h"
#include "data/models/model_files.h"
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

template <typename Request>
Role RoleOf(const Request& request) {
  return static_cast<Role>(request.role());
}

Denominators DenominatorsOf(const proto::Step& step) {
  return {.tokens = step.tokens(), .sequences = step.sequences(), .positive_tokens = step.positive_tokens()};
}

class GenerationActor final : public proto::Generation::Service {
 public:
  explicit GenerationActor(EngineThread& thread) : thread_(thread) {}

  Status Submit(ServerContext* context, grpc::ServerReader<proto::RequestChunk>* stream, Empty*) override {
    return Handle([&] {
      proto::RequestChunk first;
      stream->Read(&first);
      auto [requests, turns] = ReceiveWhole<Submission, proto::RequestChunk>(*context, *stream);
      thread_.Submit(std::move(requests), first.round(), std::move(turns));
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
        for (const EngineThread::Headway& headway : generated.headway) {
          proto::GeneratedChunk notice;
          notice.mutable_headway()->set_ended_responses(headway.ended_responses);
          notice.mutable_headway()->set_round(headway.round);
          stream->Write(notice);
        }
        for (const GeneratedGroup& group : generated.groups) Send(group, WriteTo(*stream));
      }
    });
  }

 private:
  EngineThread& thread_;
};

class WeightsActor final : public proto::Weights::Service {
 public:
  explicit WeightsActor(EngineThread& thread) : thread_(thread) {}

  Status Send(ServerContext*, const proto::WeightLink* link, Empty*) override {
    return Handle([&] { thread_.CallAside([&](Engine& engine) { engine.SendWeights(LinkOf(*link)); }); });
  }

  Status Receive(ServerContext*, const proto::WeightLink* link, Empty*) override {
    return Handle(
        [&] { thread_.Call([&](Engine& engine) { engine.ReceiveWeights(LinkOf(*link), link->weight_version()); }); });
  }

  Status Drop(ServerContext*, const proto::WeightLink* link, Empty*) override {
    return Handle([&] { thread_.CallAside([&](Engine& engine) { engine.DropLink(link->name()); }); });
  }

 private:
  static WeightLink LinkOf(const proto::WeightLink& link) {
    return {.name = link.name(), .sender = FromMessage(link.sender()), .receivers = link.receivers()};
  }

  EngineThread& thread_;
};

class TrainingActor final : public proto::Training::Service {
 public:
  explicit TrainingActor(EngineThread& thread) : thread_(thread) {}

  Status Score(ServerContext* context, ScoreStream* stream) override {
    return OnBatch(*context, *stream, [](Engine& engine, const proto::Step& step, const Batch& batch) {
      return Accumulated{engine.Score(RoleOf(step), batch)};
    });
  }

  Status BeginStep(ServerContext*, const proto::Step* step, Empty*) override {
    return OnEngine([&](Engine& engine) { engine.BeginStep(RoleOf(*step), DenominatorsOf(*step)); });
  }

  Status Accumulate(ServerContext* context, ScoreStream* stream) override {
    return OnBatch(*context, *stream, [](Engine& engine, const proto::Step& step, const Batch& batch) {
      return engine.Accumulate(RoleOf(step), batch);
    });
  }

  Status ApplyStep(ServerContext*, const proto::ApplyStepRequest* request, proto::ApplyStepReply* reply) override {
    return OnEngine([&](Engine& engine) {
      const OptimizerRates rates{request->learning_rate(), request->weight_decay()};
      reply->set_grad_norm(engine.ApplyStep(RoleOf(*request), rates).grad_norm);
      reply->set_weight_version(engine.WeightVersion());
    });
  }

  Status Evaluate(ServerContext* context, ScoreStream* stream) override {
    return OnBatch(*context, *stream, [](Engine& engine, const proto::Step& step, const Batch& batch) {
      return engine.Evaluate(RoleOf(step), batch, DenominatorsOf(step));
    });
  }

  // The files are written on this call's own thread, so the engine's is free to train meanwhile.
  Status SaveState(ServerContext*, const proto::StateRequest* request, grpc::ServerWriter<Empty>* copied) override {
    return Handle([&] {
      StateWriter write;
      bool bfloat16 = false;
      thread_.CallToTrain([&](Engine& engine) {
        write = engine.SaveState(RoleOf(*request), request->with_optimizer());
        bfloat16 = engine.Plan().bfloat16;
      });
      copied->Write({});
      const std::filesystem::path folder = request->folder();
      try {
        write(folder);
      } catch (const std::filesystem::filesystem_error& error) {
        throw WriteError(error.path1(), error.code().value());  // Or a full disk would count as a passing fault.
      }
      if (request->with_precision()) WriteFileDurably(folder / kPrecisionFile, bfloat16 ? "bfloat16\n" : "float32\n");
    });
  }

  Status LoadState(ServerContext*, const proto::StateRequest* request, proto::LoadStateReply* reply) override {
    return OnEngine([&](Engine& engine) {
      engine.LoadState(RoleOf(*request), request->folder());
      reply->set_weight_version(engine.WeightVersion());
    });
  }

 private:
  Status OnEngine(const std::function<void(Engine&)>& work) {
    return Handle([&] { thread_.CallToTrain(work); });
  }

  Status OnBatch(const ServerContext& context, ScoreStream& stream,
                 Accumulated (*work)(Engine&, const proto::Step&, const Batch&)) {
    return Handle([&] {
      proto::BatchChunk first;
      stream.Read(&first);
      const auto batch = ReceiveWhole<Batch, proto::BatchChunk>(context, stream);
      Accumulated result;
      thread_.CallToTrain([&](Engine& engine) { result = work(engine, first.step(), batch); });
      if (!first.follows()) Send(result, WriteTo(stream));
    });
  }

  EngineThread& thread_;
};

}  // namespace

std::vector<std::unique_ptr<grpc::Service>> MakeActors(EngineThread& engine) {
  std::vector<std::unique_ptr<grpc::Service>> actors;
  actors.push_back(std::make_unique<GenerationActor>(engine));
  actors.push_back(std::make_unique<WeightsActor>(engine));
  actors.push_back(std::make_unique<TrainingActor>(engine));
  return actors;
}

}  // namespace reins
