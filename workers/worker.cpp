#include "workers/worker.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/socket.h>
#include <unistd.h>

#include <atomic>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/logging.h"
#include "base/memory_size.h"
#include "base/pulse.h"
#include "base/secrets.h"
#include "data/text/tokenizer.h"
#include "proto/heartbeat.h"
#include "proto/lifeline.h"
#include "proto/rpc.h"
#include "proto/worker.grpc.pb.h"
#include "spec/config/job_config.h"
#include "workers/actors.h"
#include "workers/engine_thread.h"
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

std::unique_ptr<Engine> LoadEngine(const proto::LoadRequest& request, const EngineFactory& create_engine) {
  const JobConfig job = ParseJobConfig(request.resolved_config());
  const std::vector<std::string>& stop_strings = job.policy.generation.stop_strings;
  TokenText token_text;
  if (!stop_strings.empty()) {
    token_text = std::bind_front(&Tokenizer::TokenBytes, Tokenizer::Load(request.tokenizer_folder()));
  }
  JobShapes shapes{.policy = ShapeOf(request.policy())};
  if (request.has_value()) shapes.value = ShapeOf(request.value());
  if (request.has_teacher()) shapes.teacher = ShapeOf(request.teacher());
  const JobWeights weights{WeightsOf(request.policy()), WeightsOf(request.value()), WeightsOf(request.teacher())};
  const Tokens stop_tokens(request.stop_token_ids().begin(), request.stop_token_ids().end());
  return create_engine(shapes, weights, MakeEngineSettings(job), MakeStopRule(stop_tokens, stop_strings, token_text),
                       {});
}

std::string Describe(const MemoryPlan& plan) {
  const bool generates = plan.decode_rows > 0;
  return absl::StrFormat(
      "%s; %.1f GiB of weights and optimizer, %.1f GiB of %s, %.1f GiB of scratch; %smicro-batches of %d tokens",
      plan.bfloat16 ? "bfloat16" : "float32", Gib(plan.state_bytes), Gib(plan.cache_bytes),
      generates ? "KV cache and activations" : "activations", Gib(plan.scratch_bytes),
      generates ? absl::StrCat(plan.decode_rows, " sequences at once; ") : "", plan.micro_batch_tokens);
}

class WorkerService final : public proto::Worker::Service {
 public:
  WorkerService(EngineThread& thread, const EngineFactory& create_engine)
      : thread_(thread), create_engine_(create_engine) {}

  // Whether a heartbeat has come since the last call.
  bool TakeHeartbeat() { return heard_.exchange(false); }
  bool dismissed() const { return dismissed_; }

  Status Heartbeat(ServerContext*, const Empty*, proto::HeartbeatReply* reply) override {
    heard_ = true;
    reply->set_asked_to_stop(StopSignalIsPending());
    reply->set_pulses(pulses);
    reply->set_busy(thread_.Busy());
    return Status::OK;
  }

  Status Load(ServerContext*, const proto::LoadRequest* request, proto::LoadReply* reply) override {
    return Handle([&] {
      thread_.Load([&] { return LoadEngine(*request, create_engine_); });
      thread_.Call([&](Engine& engine) {
        reply->set_device(engine.DeviceName());
        reply->set_memory_plan(Describe(engine.Plan()));
      });
    });
  }

  Status Usage(ServerContext*, const Empty*, proto::NamedValues* reply) override {
    return Handle([&] {
      EngineUsage usage;
      thread_.Call([&](Engine& engine) { usage = engine.Usage(); });
      auto& values = *reply->mutable_values();
      values["peak_memory_bytes"] = static_cast<double>(usage.peak_memory_bytes);
      values["graphs_captured"] = static_cast<double>(usage.graphs_captured);
      values["decode_steps"] = static_cast<double>(usage.decode_steps);
      values["preemptions"] = static_cast<double>(usage.preemptions);
    });
  }

  Status Exit(ServerContext*, const Empty*, Empty*) override {
    dismissed_ = true;
    shutdown(kLifelineDescriptor, SHUT_RD);  // Wakes the main thread.
    return Status::OK;
  }

 private:
  EngineThread& thread_;
  const EngineFactory& create_engine_;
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
void Serve(const proto::ProcessLaunch& launch, const EngineFactory& create_engine) {
  EngineThread engine;
  WorkerService worker(engine, create_engine);
  const std::vector<std::unique_ptr<grpc::Service>> actors = MakeActors(engine);
  std::vector<grpc::Service*> services{&worker};
  for (const auto& actor : actors) services.push_back(actor.get());
  proto::Process self;
  self.set_address("unix-abstract:reins-" + MakeToken());  // It opens no port, and leaves no file.
  const RpcServer server(services, Listener{self.address(), AccessOf(launch.attempt().keys())});
  SendPacket(kLifelineDescriptor, self);

  // Longer than the others wait, so that the one who knows the cause is the first to tell.
  const std::string cause = WaitUntilControllerIsLost(worker, Seconds(launch.heartbeat_timeout_seconds()) * 1.25);
  if (worker.dismissed()) return;
  SayLastWords(absl::StrCat("reins-worker (pid ", getpid(), ") has lost its controller: ", cause));
  // Without unwinding, which would wait for the engine's current call.
  std::_Exit(EXIT_FAILURE);
}

}  // namespace

int RunWorker(const EngineFactory& create_engine) {
  try {
    Serve(AcceptLaunch("reins-worker"), create_engine);
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    LogError(error.what());
    return dynamic_cast<const InputError*>(&error) != nullptr ? 2 : EXIT_FAILURE;
  }
}

}  // namespace reins
