#include "controller/private_cluster.h"

#include "controller/client/controller_channel.h"
#include "controller/service/controller_server.h"
#include "controller/service/job_life.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

void Ignore(const std::string&) {}

}  // namespace

PrivateCluster::PrivateCluster(const JobConfig& config, const Programs& programs, Seconds heartbeat_timeout)
    : controller_(std::make_unique<ControllerServer>(ControllerSettings{std::nullopt, heartbeat_timeout, Ignore})),
      channel_(std::make_shared<ControllerChannel>(controller_->Serve(std::nullopt).InProcessChannel())) {
  const proto::Needs needs = NeedsOf(config.cluster);
  const std::string name = IsNodeName(ThisHost()) ? ThisHost() : "localhost";  // Linux starts out as "(none)".
  const AgentSettings agent{name, Devices::Unexamined(needs.kind(), needs.devices_per_node()), programs, Ignore};
  agent_ = std::thread([this, agent] { RunAgent(agent, *channel_, departure_); });
}

PrivateCluster::~PrivateCluster() {
  departure_ = Departure::kAtOnce;
  agent_.join();
}

}  // namespace reins
