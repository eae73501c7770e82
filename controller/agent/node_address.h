#pragma once

// Where other nodes reach this one's workers.

#include <string>

#include "proto/job.pb.h"

namespace reins {

struct NodeAddress {
  // `given` is a numeric address of this node, or the name of a network interface. Throws InputError.
  static NodeAddress Of(const std::string& given);
  // The one from which packets go to HOST:PORT. It sends none. Throws Error if there is no such host, or no route.
  static NodeAddress Towards(const std::string& endpoint);

  // Sets its address and network.
  void Describe(proto::Node& node) const;

  std::string host = "127.0.0.1";  // Numeric, without brackets.
};

// Its name.
std::string ThisHost();

}  // namespace reins
