#pragma once

// The Rendezvous service of proto/worker.proto, and its client.

#include <memory>
#include <string>

#include "engine/engine.h"
#include "proto/access.h"

namespace grpc {
class Service;
}

namespace reins {

std::unique_ptr<grpc::Service> MakeRendezvousService();

// It connects at its first call. Calls throw TransientError if the service is gone, or after half an hour.
std::shared_ptr<Rendezvous> ConnectToRendezvous(const std::string& address, const Access& access);

}  // namespace reins
