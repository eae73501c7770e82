#pragma once

#include <grpcpp/support/status.h>

#include <filesystem>
#include <functional>
#include <memory>
#include <mutex>
#include <string>

namespace grpc {
class ChannelInterface;
}

namespace reins {

// The way to a controller. After a call that did not reach it, the next reads the credentials again and makes a new
// connection, so a controller may restart or move. Thread-safe.
class ControllerChannel {
 public:
  using Channel = std::shared_ptr<grpc::ChannelInterface>;

  explicit ControllerChannel(std::filesystem::path credentials) : credentials_(std::move(credentials)) {}
  // To a controller in this process.
  explicit ControllerChannel(Channel channel) : channel_(std::move(channel)) {}

  // Credentials that cannot be read give the status NOT_FOUND.
  grpc::Status Call(const std::function<grpc::Status(const Channel&)>& call);

  // HOST:PORT, as of the latest call.
  std::string address();

  // Whether the same call must fail again while the credentials are as they are.
  static bool IsCredentialsFault(const grpc::Status& status);
  // Of a call that did not reach a handler, for people.
  std::string Explain(const grpc::Status& status);

 private:
  const std::filesystem::path credentials_;
  std::mutex mutex_;
  std::string address_ = "this process";
  Channel channel_;
};

}  // namespace reins
