#include "workers/worker.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/disk.h"
#include "base/logging.h"
#include "base/pulse.h"
#include "base/secrets.h"
#include "data/images/image_processor.h"
#include "data/text/tokenizer.h"
#include "proto/chunks.h"
#include "proto/heartbeat.h"
#include "proto/lifeline.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"
#include "spec/config/job_layout.h"
#include "workers/actors.h"
#include "workers/engine_thread.h"
#include "workers/rendezvous.h"
#include "workers/stop_rule.h"

namespace reins {
namespace {

using google::protobuf::Empty;
using grpc::ServerContext;
using grpc::Status;

ModelShape ShapeOf(const proto::LoadRequest::Network& network) {
  ModelShape shape = ParseModelShape(Json::parse(network.config()), "the model's config");
  shape.scalar_head = network.scalar_head();
  return shape;
}

std::optional<std::filesystem::path> WeightsOf(const proto::LoadRequest::Network& network) {
  if (network.weights_folder().empty()) return std::nullopt;
  return network.weights_folder();
}

JobLayout LayoutOf(const proto::LoadRequest& request) {
  const auto of = [](const proto::LoadRequest::Network& network) {
    return network.has_layout() ? FromMessage(network.layout()) : ParallelLayout{};
  };
  return {{of(request.policy()), of(request.value()), of(request.teacher()), of(request.reward())},
          request.generator_tensor()};
}

TileReader TileReaderOf(const proto::LoadRequest& request, const JobConfig& job, const ModelShape& policy) {
  if (!policy.vision || job.bench) return {};
  return std::bind_front(&ImageProcessor::Read,
                         ImageProcessor(request.tokenizer_folder(), *policy.vision, job.policy.tokenizer));
}

StopRule StopRuleOf(const proto::LoadRequest& request, const GenerationConfig& generation) {
  // Most jobs have no stop strings, and so never read the tokenizer here.
  const TokenText token_text = [folder = request.tokenizer_folder(),
                                tokenizer = std::optional<Tokenizer>()](TokenId token) mutable {
    if (!tokenizer) tokenizer = Tokenizer::Load(folder);
    return tokenizer->TokenBytes(token);
  };
  const Tokens stop_tokens(request.stop_token_ids().begin(), request.stop_token_ids().end());
  return MakeStopRule(stop_tokens, generation.stop_strings, token_text);
}

std::string Describe(const MemoryPlan& plan) {
  const bool generates = plan.decode_rows > 0;
  return absl::StrFormat("%s; %s of weights and optimizer, %s of %s, %s of scratch; %smicro-batches of %d tokens",
                         plan.bfloat16 ? "bfloat16" : "float32", ByteSize(plan.state_bytes), ByteSize(plan.cache_bytes),
                         generates ? "KV cache and activations" : "activations", ByteSize(plan.scratch_bytes),
                         generates ? absl::StrCat(plan.decode_rows, " sequences at once; ") : "",
                         plan.micro_batch_tokens);
}

class WorkerService final : public proto::Worker::Service {
 public:
  WorkerService(const proto::ProcessLaunch& launch, EngineThread& thread, const EngineFactory& engines)
      : launch_(launch), thread_(thread), engines_(engines) {}

  // Whether a heartbeat has come since the last call.
  bool TakeHeartbeat() { return heard_.exchange(false); }
  bool dismissed() const { return dismissed_; }

  Status Heartbeat(ServerContext*, const Empty*, proto::HeartbeatReply* reply) override {
    heard_ = true;
    reply->set_asked_to_stop(StopSignalIsPending());
    reply->set_pulses(pulses);
    const EngineThread::Standing standing = thread_.standing();
    reply->set_busy(standing.busy);
    reply->set_team_calls(standing.team_calls);
    reply->set_collectives(standing.collectives);
    auto& usage = *reply->mutable_usage();
    usage["peak_memory_bytes"] = static_cast<double>(standing.usage.peak_memory_bytes);
    usage["graphs_captured"] = static_cast<double>(standing.usage.graphs_captured);
    usage["decode_steps"] = static_cast<double>(standing.usage.decode_steps);
    usage["preemptions"] = static_cast<double>(standing.usage.preemptions);
    return Status::OK;
  }

  Status Survey(ServerContext*, const proto::SurveyRequest* request, proto::DeviceBudget* reply) override {
    return Handle([&] {
      const DeviceBudget budget = engines_.survey(static_cast<DeviceChoice>(request->device_choice()), OwnSeat());
      reply->set_cuda(budget.cuda);
      reply->set_bytes(budget.bytes);
    });
  }

  Status Load(ServerContext*, const proto::LoadRequest* request, proto::LoadReply* reply) override {
    return Handle([&] {
      LoadEngine(*request);
      thread_.Call([&](Engine& engine) {
        reply->set_device(engine.DeviceName());
        reply->set_memory_plan(Describe(engine.Plan()));
        reply->set_decode_rows(std::min(engine.Plan().decode_rows, engine.Plan().cache_pages));  // Each needs a page.
      });
    });
  }

  Status Exit(ServerContext*, const Empty*, Empty*) override {
    dismissed_ = true;
    shutdown(kLifelineDescriptor, SHUT_RD);  // Wakes the main thread.
    return Status::OK;
  }

 private:
  Seat OwnSeat() const {
    return {.rank = launch_.rank(),
            .device = launch_.device(),
            .neighbours = std::max(launch_.neighbours(), 1),
            .host = launch_.host()};
  }

  void LoadEngine(const proto::LoadRequest& request) {
    const JobConfig job = ParseJobConfig(request.resolved_config());
    const JobLayout layout = LayoutOf(request);
    const bool trainer = request.generator_team().empty();
    const EngineSettings settings = trainer ? TrainerSettings(job, layout) : GeneratorSettings(job, layout);
    JobShapes shapes{.policy = ShapeOf(request.policy())};
    if (trainer && request.has_value()) shapes.value = ShapeOf(request.value());
    if (trainer && request.has_teacher()) shapes.teacher = ShapeOf(request.teacher());
    if (trainer && request.has_reward()) shapes.reward = ShapeOf(request.reward());
    const JobWeights weights{WeightsOf(request.policy()), WeightsOf(request.value()), WeightsOf(request.teacher()),
                             WeightsOf(request.reward())};

    const TileReader read_tiles = TileReaderOf(request, job, shapes.policy);

    Seat seat = OwnSeat();
    seat.rank = request.team_rank();
    if (!trainer) seat.team = request.generator_team();
    seat.rendezvous = ConnectToRendezvous(request.rendezvous_address(), AccessOf(launch_.attempt().keys()));
    thread_.Load({.stop_rule = StopRuleOf(request, job.policy.generation),
                  .trains_while_generating = settings.trains_while_generating,
                  .reports = seat.rank % settings.layouts.policy.tensor == 0},
                 [&](StopRule rule) {
                   std::unique_ptr<Engine> engine =
                       engines_.create(shapes, weights, settings, std::move(rule), seat, read_tiles);
                   if (job.checkpointing.enabled) engine->PrepareToSave(job.checkpointing.save_optimizer);
                   return engine;
                 });
  }

  const proto::ProcessLaunch& launch_;
  EngineThread& thread_;
  const EngineFactory& engines_;
  std::atomic<bool> heard_ = false;
  std::atomic<bool> dismissed_ = false;
};

// Returns what happened.
std::string WaitUntilControllerIsLost(WorkerService& service, Seconds timeout) {
  const AwakeClock clock(timeout);
  for (Seconds heard = clock.Now(); clock.Now() - heard < timeout;) {
    if (!AwaitAgent(HeartbeatInterval(timeout))) return "the reins process that started it has died";
    if (service.TakeHeartbeat()) heard = clock.Now();
  }
  return absl::StrCat("no heartbeat came for ", timeout.count(), " s");
}

// Returns only if the driver dismisses the worker.
void Serve(const proto::ProcessLaunch& launch, const EngineFactory& engines) {
  EngineThread engine;
  WorkerService worker(launch, engine, engines);
  const std::unique_ptr<grpc::Service> rendezvous = MakeRendezvousService();
  const std::vector<std::unique_ptr<grpc::Service>> actors = MakeActors(engine);
  std::vector<grpc::Service*> services{&worker, rendezvous.get()};
  for (const auto& actor : actors) services.push_back(actor.get());
  const auto address = [&, socket = "unix-abstract:reins-" + MakeToken()](int port) {
    if (!launch.listen_on_tcp()) return socket;  // It opens no port, and leaves no file.
    const std::string& host = launch.host();
    return host.find(':') == std::string::npos ? absl::StrCat(host, ":", port) : absl::StrCat("[", host, "]:", port);
  };
  const RpcServer server(services, Listener{address(0), AccessOf(launch.attempt().keys())});
  proto::Process self;
  self.set_address(address(server.port()));
  SendPacket(kLifelineDescriptor, self);

  // Longer than the others wait, so that the one who knows the cause is the first to tell.
  const std::string cause = WaitUntilControllerIsLost(worker, Seconds(launch.heartbeat_timeout_seconds()) * 1.25);
  // Weights may still be on their way to a generator that was lost, and unwinding would wait for them.
  if (worker.dismissed() && engine.CallsAside() > 0) std::_Exit(EXIT_SUCCESS);
  if (worker.dismissed()) return;
  SayLastWords(absl::StrCat("reins-worker (pid ", getpid(), ") has lost its controller: ", cause));
  // Without unwinding, which would wait for the engine's current call.
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

int RunWorker(const EngineFactory& engines) {
  try {
    Serve(AcceptLaunch("reins-worker"), engines);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    LogError(error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : EXIT_FAILURE;
  }
}

}  // namespace reins
