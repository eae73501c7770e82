#include "controller/client/controller_channel.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "controller/client/credentials.h"
#include "proto/rpc.h"

namespace reins {
namespace {

// gRPC has no code for it.
bool IsWrongCertificate(const grpc::Status& status) {
  return status.error_code() == grpc::StatusCode::UNAVAILABLE &&
         absl::StrContains(status.error_message(), "CERTIFICATE_VERIFY_FAILED");
}

}  // namespace

grpc::Status ControllerChannel::Call(const std::function<grpc::Status(const Channel&)>& call) {
  std::unique_lock lock(mutex_);
  try {
    if (!channel_) {
      const Credentials credentials = Credentials::Read(credentials_);
      address_ = credentials.address;
      channel_ = Connect(address_, credentials.access);
    }
  } catch (const InputError& error) {
    return {grpc::StatusCode::NOT_FOUND, error.what()};
  }
  const Channel channel = channel_;
  lock.unlock();

  grpc::Status status = call(channel);
  if (!WasAnswered(status) && status.error_code() != grpc::StatusCode::CANCELLED && !credentials_.empty()) {
    lock.lock();
    channel_.reset();
  }
  return status;
}

std::string ControllerChannel::address() {
  const std::lock_guard lock(mutex_);
  return address_;
}

bool ControllerChannel::IsCredentialsFault(const grpc::Status& status) {
  return status.error_code() == grpc::StatusCode::NOT_FOUND ||
         status.error_code() == grpc::StatusCode::UNAUTHENTICATED || IsWrongCertificate(status);
}

std::string ControllerChannel::Explain(const grpc::Status& status) {
  const std::lock_guard lock(mutex_);
  if (status.error_code() == grpc::StatusCode::NOT_FOUND) return status.error_message();
  if (IsCredentialsFault(status)) {
    return absl::StrCat("the ", IsWrongCertificate(status) ? "certificate" : "token", " in ", credentials_.string(),
                        " is not that of the controller at ", address_,
                        "; use the credentials.json in its state folder");
  }
  const bool silent = status.error_code() == grpc::StatusCode::DEADLINE_EXCEEDED;
  return absl::StrCat("the controller at ", address_, silent ? " does not answer" : " cannot be reached",
                      silent ? "" : absl::StrCat(" (", status.error_message(), ")"));
}

}  // namespace reins
