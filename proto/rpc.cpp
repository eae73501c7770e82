#include "proto/rpc.h"

#include <absl/synchronization/mutex.h>
#include <grpc/support/log.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/auth_metadata_processor.h>

#include <limits>
#include <mutex>

#include "base/error.h"
#include "base/secrets.h"

namespace reins {
namespace {

// Each open call has one, and every agent and every follower of a job keeps a call open.
constexpr int kMaxServerThreads = 4096;
constexpr int kIdleMilliseconds = 600'000;
constexpr int kReconnectMilliseconds = 500;

// gRPC itself never fails a call with any of these codes.
constexpr grpc::StatusCode kBadInput = grpc::StatusCode::INVALID_ARGUMENT;
constexpr grpc::StatusCode kFailed = grpc::StatusCode::FAILED_PRECONDITION;
constexpr grpc::StatusCode kTransient = grpc::StatusCode::ABORTED;

grpc::Status ToStatus(grpc::StatusCode code, const std::exception& error) {
  return {code, std::string(error.what()).substr(0, kMaxErrorBytes)};
}

void StartGrpc() {
  static std::once_flag started;
  std::call_once(started, [] {
    // Debian's Abseil looks for deadlocks each time gRPC takes a lock, under one lock of its own for all threads.
    absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
    // Never undone, so gRPC does not shut down with its last channel. After a large write, that takes 10 seconds.
    grpc_init();
    // It would log every failed handshake, which the call's status tells better.
    if (std::getenv("GRPC_VERBOSITY") == nullptr) gpr_set_log_function([](gpr_log_func_args*) {});
  });
}

grpc::ChannelArguments ChannelArguments() {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(kMaxMessageBytes);
  // An error's text travels as metadata, with up to three bytes for each of its own.
  arguments.SetInt(GRPC_ARG_MAX_METADATA_SIZE, 4 * kMaxErrorBytes);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);          // https_proxy is for the hub, not for our own processes.
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);             // Retries would keep a copy of what each call has sent.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);  // A new channel is a new connection.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, kReconnectMilliseconds);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, kReconnectMilliseconds);
  return arguments;
}

// Runs on a call's headers, before any of its messages is read.
class TokenCheck final : public grpc::AuthMetadataProcessor {
 public:
  explicit TokenCheck(const std::string& token) : expected_("Bearer " + token) { REINS_CHECK(!token.empty()); }

  bool IsBlocking() const override { return false; }

  grpc::Status Process(const InputMetadata& headers, grpc::AuthContext*, OutputMetadata*, OutputMetadata*) override {
    const auto given = headers.find("authorization");
    if (given != headers.end() && SameSecret({given->second.data(), given->second.size()}, expected_)) {
      return grpc::Status::OK;
    }
    return {grpc::StatusCode::UNAUTHENTICATED, "the token is missing or wrong"};
  }

 private:
  std::string expected_;
};

std::shared_ptr<grpc::ServerCredentials> ServerCredentials(const Access& access) {
  grpc::SslServerCredentialsOptions options;
  options.pem_key_cert_pairs.push_back({access.private_key, access.certificate});
  std::shared_ptr<grpc::ServerCredentials> credentials = grpc::SslServerCredentials(options);
  credentials->SetAuthMetadataProcessor(std::make_shared<TokenCheck>(access.token));
  return credentials;
}

}  // namespace

grpc::Status Handle(const std::function<void()>& body) {
  try {
    body();
    return grpc::Status::OK;
  } catch (const InputError& error) {
    return ToStatus(kBadInput, error);
  } catch (const TransientError& error) {
    return ToStatus(kTransient, error);
  } catch (const Error& error) {
    return ToStatus(kFailed, error);
  } catch (const std::exception& error) {
    return ToStatus(kTransient, error);  // A library's: most often the device has failed.
  }
}

bool WasAnswered(const grpc::Status& status) {
  const grpc::StatusCode code = status.error_code();
  return status.ok() || code == kBadInput || code == kFailed || code == kTransient;
}

void ThrowIfFailed(const grpc::Status& status) {
  if (status.ok()) return;
  if (status.error_code() == kBadInput) throw InputError(status.error_message());
  if (status.error_code() == kFailed) throw Error(status.error_message());
  if (status.error_code() == kTransient) throw TransientError(status.error_message());
  throw TransientError("a call between the processes of Reins failed: " + status.error_message());
}

void SetDeadline(grpc::ClientContext& context, Seconds from_now) {
  context.set_deadline(std::chrono::system_clock::now() +
                       std::chrono::duration_cast<std::chrono::system_clock::duration>(from_now));
}

std::shared_ptr<grpc::ChannelInterface> Connect(const std::string& address, const Access& access) {
  REINS_CHECK(!access.certificate.empty());  // Or gRPC would trust the system's authorities.
  StartGrpc();
  grpc::ChannelArguments arguments = ChannelArguments();
  arguments.SetSslTargetNameOverride(kServerName);
  const auto credentials = grpc::CompositeChannelCredentials(
      grpc::SslCredentials({.pem_root_certs = access.certificate}), grpc::AccessTokenCredentials(access.token));
  return grpc::CreateCustomChannel(address, credentials, arguments);
}

std::shared_ptr<grpc::ChannelInterface> ConnectOutside(const std::string& address,
                                                       const std::optional<std::string>& authorities) {
  StartGrpc();
  const auto credentials =
      authorities ? grpc::SslCredentials({.pem_root_certs = *authorities}) : grpc::InsecureChannelCredentials();
  return grpc::CreateCustomChannel(address, credentials, ChannelArguments());
}

RpcServer::RpcServer(const std::vector<grpc::Service*>& services, const std::optional<Listener>& listener) {
  StartGrpc();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::ServerBuilder builder;
  builder.SetMaxReceiveMessageSize(listener ? listener->max_request_bytes : kMaxMessageBytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxServerThreads));
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);  // Or two servers would share a port's callers.
  // Closes the connections of callers that were cut off. Pings would also end the calls of a job that is suspended.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_IDLE_MS, kIdleMilliseconds);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, std::numeric_limits<int>::max());
  if (listener) builder.AddListeningPort(listener->address, ServerCredentials(listener->access), &port_);
  for (grpc::Service* service : services) builder.RegisterService(service);
  server_ = builder.BuildAndStart();
  if (!server_) {
    throw Error("cannot listen at " + (listener ? listener->address : "an in-process channel") +
                ": the port is taken, or the host is not this one");
  }
}

RpcServer::~RpcServer() { server_->Shutdown(std::chrono::system_clock::now()); }

std::shared_ptr<grpc::ChannelInterface> RpcServer::InProcessChannel() {
  return server_->InProcessChannel(ChannelArguments());
}

}  // namespace reins
