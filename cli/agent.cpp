#include "controller/agent/agent.h"

#include "base/error.h"
#include "base/logging.h"
#include "cli/job_command.h"
#include "cli/service_options.h"
#include "cli/signals.h"
#include "controller/client/controller_channel.h"
#include "controller/client/credentials.h"
#include "controller/service/node_table.h"

namespace reins {
namespace {

Devices DevicesOf(const Arguments& arguments) {
  const std::optional<int> count = arguments.Number("--devices", 1, kMaxDevicesPerNode);
  if (!arguments.Has("--cpu")) return SharesGpus(arguments) ? Devices::SharedGpus(count) : Devices::Gpus(count);
  if (SharesGpus(arguments)) throw InputError("give --cpu or --share-gpus, not both");
  return Devices::Cpus(count.value_or(1));
}

int Agent(const Arguments& arguments) {
  const StopSignals signals;
  ControllerChannel controller(CredentialsOf(arguments));
  const std::string name = arguments.Has("--name") ? arguments.Value("--name") : ThisHost();
  RequireNodeName(name);
  AgentSettings settings{name, DevicesOf(arguments), Programs::BesideThisOne(), LogWithTime};
  if (arguments.Has("--address")) settings.address = NodeAddress::Of(arguments.Value("--address"));
  if (!exists(settings.programs.worker)) {
    throw InputError(settings.programs.worker.string() + " is missing; it must stay beside reins");
  }

  std::atomic<Departure> departure = Departure::kStay;
  const std::jthread relay =
      signals.Relay([&] { departure = Departure::kOnceSaved; }, [&] { departure = Departure::kAtOnce; });
  RunAgent(settings, controller, departure);
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "agent",
    .section = Command::kCluster,
    .summary = "Offer this node to a controller",
    .details = "Start one on each node. Ctrl-C lets its jobs save, and leaves.",
    .example = "reins agent --credentials ~/reins-state/credentials.json\n"
               "reins agent --cpu --devices 2  # Two workers, on a node with no GPU",
    .parameters = ClientParameters({
        {"--devices", "How many GPUs to offer (default: all), or CPU workers (default: 1)", Parameter::kOptional, "N"},
        {"--cpu", "Offer CPUs instead of GPUs", Parameter::kFlag},
        {"--name", "The node's name (default: the host's)", Parameter::kOptional, "NAME"},
        {"--address",
         "The address, or interface, at which other nodes reach this one (default: the one that reaches the "
         "controller)",
         Parameter::kOptional, "ADDRESS"},
        ShareGpusParameter(),
    }),
    .run = Agent,
});

}  // namespace
}  // namespace reins
