#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "controller/service/controller.h"
#include "proto/heartbeat.h"
#include "proto/rpc.h"

namespace reins {

// A Controller at work: its clocks, its heartbeat, and its gRPC services.
class ControllerServer {
 public:
  // Opens the store, and throws InputError if it cannot. It sets ControllerSettings::abandoned itself.
  explicit ControllerServer(const ControllerSettings& settings);
  ~ControllerServer();

  // Call it once. Throws Error if it cannot listen, and may then be called again.
  RpcServer& Serve(std::optional<Listener> listener);
  ClusterView& view() { return controller_; }

 private:
  void MarkLogFolders();

  const std::function<void(const std::string&)> log_;
  const Seconds interval_;
  const AwakeClock awake_;
  const WallClock wall_;

  // Log folders are on the shared file system, which may hang, so the controller leaves them to a thread.
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<std::pair<proto::Progress, std::string>> abandoned_;
  bool closing_ = false;

  Controller controller_;
  std::vector<std::unique_ptr<grpc::Service>> services_;
  std::optional<RpcServer> server_;
  std::jthread marker_;
  std::jthread ticker_;
};

}  // namespace reins
