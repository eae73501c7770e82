#include "controller/service/controller_server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>

#include "algorithms/logs/log_folder.h"
#include "base/error.h"
#include "controller/service/job_life.h"
#include "proto/agent.grpc.pb.h"
#include "proto/job.grpc.pb.h"

namespace reins {
namespace {

using grpc::ServerContext;
using grpc::Status;

class JobService final : public proto::Jobs::Service {
 public:
  explicit JobService(Controller& controller) : controller_(controller) {}

  Status Submit(ServerContext*, const proto::Submission* request, proto::Job* reply) override {
    return Handle([&] { *reply = controller_.Submit(*request); });
  }
  Status Get(ServerContext*, const proto::JobId* request, proto::Job* reply) override {
    return Handle([&] { *reply = controller_.Get(request->id()); });
  }
  Status List(ServerContext*, const proto::ListRequest* request, proto::JobList* reply) override {
    return Handle([&] { *reply = controller_.List(*request); });
  }
  Status Follow(ServerContext*, const proto::FollowRequest* request, proto::FollowReply* reply) override {
    return Handle([&] { *reply = controller_.Follow(*request); });
  }
  Status Cancel(ServerContext*, const proto::CancelRequest* request, proto::Job* reply) override {
    return Handle([&] { *reply = controller_.Cancel(request->id(), request->now()); });
  }
  Status Resume(ServerContext*, const proto::JobId* request, proto::Job* reply) override {
    return Handle([&] { *reply = controller_.Resume(request->id()); });
  }
  Status Scale(ServerContext*, const proto::ScaleRequest* request, proto::Job* reply) override {
    return Handle([&] { *reply = controller_.Scale(*request); });
  }
  Status ListNodes(ServerContext*, const google::protobuf::Empty*, proto::NodeList* reply) override {
    return Handle([&] { *reply = controller_.Nodes(); });
  }
  Status Drain(ServerContext*, const proto::DrainRequest* request, proto::Node* reply) override {
    return Handle([&] { *reply = controller_.Drain(request->node(), request->undo()); });
  }

 private:
  Controller& controller_;
};

class NodeService final : public proto::Nodes::Service {
 public:
  explicit NodeService(Controller& controller) : controller_(controller) {}

  Status Sync(ServerContext*, const proto::NodeReport* report, proto::NodeOrders* orders) override {
    return Handle([&] { *orders = controller_.Sync(*report); });
  }

 private:
  Controller& controller_;
};

}  // namespace

ControllerServer::ControllerServer(const ControllerSettings& settings)
    : log_(settings.log),
      interval_(HeartbeatInterval(settings.heartbeat_timeout)),
      awake_(settings.heartbeat_timeout),
      controller_({settings.store, settings.heartbeat_timeout, settings.log,
                   [this](const proto::Progress& progress, const std::string& cause) {
                     const std::lock_guard lock(mutex_);
                     if (!progress.log_folder().empty()) abandoned_.emplace_back(progress, cause);
                     changed_.notify_all();
                   }},
                  awake_, wall_),
      marker_([this] { MarkLogFolders(); }) {
  services_.push_back(std::make_unique<JobService>(controller_));
  services_.push_back(std::make_unique<NodeService>(controller_));
}

ControllerServer::~ControllerServer() {
  controller_.Close();
  server_.reset();
  const std::lock_guard lock(mutex_);
  closing_ = true;
  changed_.notify_all();
}

RpcServer& ControllerServer::Serve(std::optional<Listener> listener) {
  if (listener) listener->max_request_bytes = kMaxRequestBytes;
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  RpcServer& server = server_.emplace(std::vector{services_[0].get(), services_[1].get()}, listener);
  ticker_ = std::jthread([this] {
    for (std::unique_lock lock(mutex_); !changed_.wait_for(lock, interval_ / 2, [&] { return closing_; });) {
      lock.unlock();
      controller_.Tick();
      lock.lock();
    }
  });
  return server;
}

void ControllerServer::MarkLogFolders() {
  while (true) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return closing_ || !abandoned_.empty(); });
    if (abandoned_.empty()) return;
    const auto [progress, cause] = std::move(abandoned_.front());
    abandoned_.pop_front();
    lock.unlock();
    try {
      MarkAbandoned(progress.log_folder(), progress.step(), cause);
    } catch (const Error& error) {
      log_(std::string("warning: ") + error.what());
    }
  }
}

}  // namespace reins
