#pragma once

// What every gRPC client and server shares: limits, and how errors cross.

#include <grpcpp/support/status.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"

namespace grpc {
class ChannelInterface;
class ClientContext;
class Server;
class Service;
}  // namespace grpc

namespace reins {

// How often a handler that waits for something else looks whether its caller has left.
inline constexpr std::chrono::milliseconds kCancelPollInterval{20};

// Runs the body of a handler, and turns what it throws into a status.
grpc::Status Handle(const std::function<void()>& body);

// False if the call failed on the way, rather than in its handler.
bool WasAnswered(const grpc::Status& status);

// Throws InputError if the handler did, and Error for any other failure.
void ThrowIfFailed(const grpc::Status& status);

void SetDeadline(grpc::ClientContext& context, Seconds from_now);

std::shared_ptr<grpc::ChannelInterface> Connect(const std::string& address);

// Serves on threads of its own. The destructor cancels the calls in progress, and waits for their handlers.
class RpcServer {
 public:
  // The services must outlive it. With no address, only this process can reach it.
  RpcServer(const std::vector<grpc::Service*>& services, const std::optional<std::string>& address);
  ~RpcServer();

  std::shared_ptr<grpc::ChannelInterface> InProcessChannel();

 private:
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace reins
