#include <absl/strings/str_format.h>
#include <absl/strings/str_join.h>

#include <iostream>
#include <nlohmann/json.hpp>
#include <set>

#include "base/logging.h"
#include "base/memory_size.h"
#include "cli/job_command.h"
#include "cli/terminal.h"
#include "controller/job_words.h"

namespace reins {
namespace {

std::vector<std::string> Row(const proto::Node& node) {
  std::set<std::string> kinds;
  std::set<uint64_t> jobs;
  int busy = 0;
  int64_t memory = 0;
  int64_t used_memory = 0;
  double utilization = 0;
  for (const proto::Device& device : node.devices()) {
    kinds.insert(device.name());
    memory += device.memory_bytes();
    used_memory += device.used_memory_bytes();
    utilization += device.utilization() / node.devices_size();
    if (device.job() == 0) continue;
    ++busy;
    jobs.insert(device.job());
  }
  return {node.name(),
          NameOf(node.state()),
          absl::StrJoin(kinds, ", "),
          absl::StrFormat("%d/%d", busy, node.devices_size()),
          memory > 0 ? absl::StrFormat("%.0f/%.0f GiB", Gib(used_memory), Gib(memory)) : "-",
          memory > 0 ? absl::StrFormat("%.0f%%", 100 * utilization) : "-",
          node.address().empty() ? "-" : node.address(),
          node.version(),
          node.heard_at() > 0 ? Ago(node.heard_at()) : "-",
          absl::StrJoin(jobs, ",")};
}

int Nodes(const Arguments& arguments) {
  const proto::NodeList list = Connect(arguments).Nodes();
  if (arguments.Has("--json")) {
    Json nodes = Json::array();
    for (const proto::Node& node : list.nodes()) nodes.push_back(ToJson(node));
    PrintJson(nodes);
    return kExitSuccess;
  }
  std::vector<std::vector<std::string>> rows{
      {"NAME", "STATE", "DEVICE", "BUSY", "MEMORY", "LOAD", "ADDRESS", "VERSION", "HEARD", "JOBS"}};
  for (const proto::Node& node : list.nodes()) rows.push_back(Row(node));
  std::cout << FormatTable(std::move(rows)) << std::flush;
  if (list.nodes().empty()) LogInfo("No node has joined; run `reins agent` on one");
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "nodes",
    .section = Command::kCluster,
    .summary = "List the nodes, their devices and the jobs on them",
    .example = "reins nodes\n"
               "reins nodes --json",
    .parameters = ClientParameters({{"--json", "Print an array with an object for each node", Parameter::kFlag}}),
    .run = Nodes,
});

}  // namespace
}  // namespace reins
