#include "proto/rpc.h"

#include <grpcpp/grpcpp.h>

#include "base/error.h"

namespace reins {
namespace {

// Far above a chunk, which holds about a megabyte but never splits a sequence.
constexpr int kMaxMessageBytes = 256 << 20;
// An error's text travels as metadata, with up to three bytes for each of its own.
constexpr int kMaxErrorBytes = 32 << 10;

// gRPC itself never fails a call with either code.
constexpr grpc::StatusCode kBadInput = grpc::StatusCode::INVALID_ARGUMENT;
constexpr grpc::StatusCode kFailed = grpc::StatusCode::ABORTED;

grpc::Status ToStatus(grpc::StatusCode code, const std::exception& error) {
  return {code, std::string(error.what()).substr(0, kMaxErrorBytes)};
}

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 4 * kMaxErrorBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);  // https_proxy is for the hub, not for our own processes.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);     // Retries would keep a copy of what each call has sent.
  return arguments;
}

}  // namespace

grpc::Status Handle(const std::function<void()>& body) {
  try {
    body();
    return grpc::Status::OK;
  } catch (const InputError& error) {
    return ToStatus(kBadInput, error);
  } catch (const std::exception& error) {
    return ToStatus(kFailed, error);
  }
}

bool WasAnswered(const grpc::Status& status) {
  return status.ok() || status.error_code() == kBadInput || status.error_code() == kFailed;
}

void ThrowIfFailed(const grpc::Status& status) {
  if (status.ok()) return;
  if (status.error_code() == kBadInput) throw InputError(status.error_message());
  if (status.error_code() == kFailed) throw Error(status.error_message());
  throw Error("a call between the processes of Reins failed: " + status.error_message());
}

void SetDeadline(grpc::ClientContext& context, Seconds from_now) {
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::duration_cast<std::chrono::system_clock::duration>(from_now));
}

std::shared_ptr<grpc::ChannelInterface> Connect(const std::string& address) {
  return grpc::CreateCustomChannel(address, grpc::InsecureChannelCredentials(), ChannelArguments());
}

RpcServer::RpcServer(const std::vector<grpc::Service*>& services, const std::optional<std::string>& address) {
  grpc::ServerBuilder builder;
  // Never undone, so gRPC does not shut down with its last server. After a large write, that takes 10 seconds.
  grpc_init();
  builder.SetMaxReceiveMessageSize(kMaxMessageBytes);
  if (address) builder.AddListeningPort(*address, grpc::InsecureServerCredentials());
  for (grpc::Service* service : services) builder.RegisterService(service);
  server_ = builder.BuildAndStart();
  if (!server_) throw Error("cannot serve at " + address.value_or("an in-process channel"));
}

RpcServer::~RpcServer() { server_->Shutdown(std::chrono::system_clock::now()); }

std::shared_ptr<grpc::ChannelInterface> RpcServer::InProcessChannel() {
  return server_->InProcessChannel(ChannelArguments());
}

}  // namespace reins
