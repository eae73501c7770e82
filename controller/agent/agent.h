#pragma once

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "controller/agent/devices.h"
#include "controller/agent/local_attempt.h"
#include "controller/agent/node_address.h"

namespace reins {

class ControllerChannel;

enum class Departure : uint8_t {
  kStay,
  kOnceSaved,  // Its jobs end their step, save, and go back to the queue.
  kAtOnce,
};

struct AgentSettings {
  std::string name;
  Devices devices;
  Programs programs;
  std::function<void(const std::string& line)> log;
  std::optional<NodeAddress> address;  // By default, the one from which it reaches the controller.
};

// Offers this node to a controller, which it waits for and outlasts, and runs what that orders. Another thread ends it
// by setting `departure`. Throws InputError if the controller refuses the node. No process is left when it returns.
void RunAgent(const AgentSettings& settings, ControllerChannel& controller, const std::atomic<Departure>& departure);

}  // namespace reins
