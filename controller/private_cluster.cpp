#include "controller/private_cluster.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "base/gpus.h"
#include "base/installation.h"
#include "controller/client/controller_channel.h"
#include "controller/service/controller_server.h"
#include "controller/service/job_size.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

void Ignore(const std::string&) {}

Devices DevicesFor(const ClusterConfig& cluster, bool share_gpus) {
  if (cluster.num_nodes > 1) {
    throw ConfigError(
        "cluster.num_nodes",
        absl::StrCat("it is ", cluster.num_nodes, ", and this command uses only this machine. Use 1, or ",
                     "start `reins controller` and a `reins agent` on each node, and use `reins submit`. ",
                     "Under Slurm, ", SharedFolder().string(), "/deploy/slurm/reins.sbatch does all three"));
  }
  const int count = static_cast<int>(cluster.gpus_per_node);
  // Starting CUDA takes time, and a lone worker can tell for itself.
  if (count > 1 && cluster.device != DeviceChoice::kCpu) {
    const int found = static_cast<int>(FindGpus().size());
    if (share_gpus && found > 0) return Devices::SharedGpus(count);
    if (found < count && (found > 0 || cluster.device == DeviceChoice::kCuda)) {
      throw ConfigError(
          "cluster.gpus_per_node",
          absl::StrCat("it is ", count, ", but CUDA finds ", found, " here; use ",
                       found > 0 ? "at most that many, or --share-gpus for a test" : "cluster.device=cpu"));
    }
  }
  return Devices::Unexamined(NeedsOf(cluster).kind(), count);
}

}  // namespace

PrivateCluster::PrivateCluster(const JobConfig& config, const Programs& programs, Seconds heartbeat_timeout,
                               bool share_gpus)
    : controller_(std::make_unique<ControllerServer>(ControllerSettings{std::nullopt, heartbeat_timeout, Ignore})),
      channel_(std::make_shared<ControllerChannel>(controller_->Serve(std::nullopt).InProcessChannel())) {
  const std::string name = IsNodeName(ThisHost()) ? ThisHost() : "localhost";  // Linux starts out as "(none)".
  const AgentSettings agent{name, DevicesFor(config.cluster, share_gpus), programs, Ignore, NodeAddress()};
  agent_ = std::thread([this, agent] { RunAgent(agent, *channel_, departure_); });
}

PrivateCluster::~PrivateCluster() {
  departure_ = Departure::kAtOnce;
  agent_.join();
}

}  // namespace reins
