#pragma once

// What every gRPC client and server shares: encryption, authentication, limits, and how errors cross.

#include <grpcpp/support/status.h>

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/clock.h"
#include "proto/access.h"

namespace grpc {
class ChannelInterface;
class ClientContext;
class Server;
class Service;
}  // namespace grpc

namespace reins {

// How often a handler that waits for something else looks whether its caller has left.
inline constexpr std::chrono::milliseconds kCancelPollInterval{20};

// Far above a chunk, which holds about a megabyte but never splits a sequence.
inline constexpr int kMaxMessageBytes = 256 << 20;
inline constexpr size_t kMaxErrorBytes = 32 << 10;

// Runs the body of a handler, and turns what it throws into a status.
grpc::Status Handle(const std::function<void()>& body);

// False if the call failed on the way, rather than in its handler.
bool WasAnswered(const grpc::Status& status);

// Throws InputError or Error if the handler did, and TransientError for any other failure.
void ThrowIfFailed(const grpc::Status& status);

void SetDeadline(grpc::ClientContext& context, Seconds from_now);

std::shared_ptr<grpc::ChannelInterface> Connect(const std::string& address, const Access& access);

// To a server that is not one of ours. With `authorities`, in PEM, it uses TLS; if that is empty, with the system's.
std::shared_ptr<grpc::ChannelInterface> ConnectOutside(const std::string& address,
                                                       const std::optional<std::string>& authorities);

// There is no other way to listen, so no service or method can be left open.
struct Listener {
  std::string address;
  Access access;
  int max_request_bytes = kMaxMessageBytes;
};

// Serves on threads of its own, with gRPC's health service. The destructor cancels the calls in progress, and waits
// for their handlers.
class RpcServer {
 public:
  // The services must outlive it. With no listener, only this process can reach it. Throws Error if it cannot listen.
  RpcServer(const std::vector<grpc::Service*>& services, const std::optional<Listener>& listener);
  ~RpcServer();

  int port() const { return port_; }
  std::shared_ptr<grpc::ChannelInterface> InProcessChannel();

 private:
  int port_ = 0;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace reins
