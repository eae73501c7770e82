#include "controller/job_words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <vector>

namespace reins {
namespace {

Json Time(double seconds) { return seconds > 0 ? Json(seconds) : Json(); }
Json Text(const std::string& text) { return text.empty() ? Json() : Json(text); }

std::string Counted(int count, const char* unit) { return absl::StrCat(count, " ", unit, count == 1 ? "" : "s"); }

template <typename Repeated>
Json Array(const Repeated& values) {
  return std::vector(values.begin(), values.end());
}

}  // namespace

std::string NameOf(proto::Job::State state) { return absl::AsciiStrToLower(proto::Job::State_Name(state)); }

std::string NameOf(proto::Node::State state) { return absl::AsciiStrToLower(proto::Node::State_Name(state)); }

std::string NameOf(proto::DeviceKind kind) {
  return kind == proto::ANY_DEVICE ? "auto" : absl::AsciiStrToLower(proto::DeviceKind_Name(kind));
}

std::string Describe(const proto::Needs& needs) {
  const char* unit = needs.kind() == proto::CUDA ? "GPU" : "device";
  if (needs.kind() == proto::CPU) unit = "CPU worker";
  return absl::StrCat(needs.nodes() > 1 ? absl::StrCat(needs.nodes(), " nodes of ") : "",
                      Counted(needs.devices_per_node(), unit),
                      needs.generators() > 0 ? " + " + Counted(needs.generators(), "generator") : "");
}

std::vector<std::string> NodesOf(const proto::Job& job) {
  std::vector<std::string> nodes;
  for (const proto::Share& share : job.shares()) nodes.push_back(share.node());
  for (const proto::Generator& generator : job.generators()) {
    if (std::ranges::find(nodes, generator.node()) == nodes.end()) nodes.push_back(generator.node());
  }
  return nodes;
}

Json ToJson(const proto::Job& job) {
  const proto::Progress& progress = job.progress();
  Json shares = Json::array();
  for (const proto::Share& share : job.shares()) {
    shares.push_back({{"node", share.node()}, {"devices", Array(share.devices())}});
  }
  Json generators = Json::array();
  for (const proto::Generator& generator : job.generators()) {
    generators.push_back({{"rank", generator.rank()},
                          {"node", generator.node()},
                          {"device", generator.device()},
                          {"leaving", generator.leaving()}});
  }
  Json json{{"id", job.id()},
            {"name", job.name()},
            {"state", NameOf(job.state())},
            {"reason", Text(job.reason())},
            {"user", job.user()},
            {"algorithm", job.algorithm()},
            {"model", job.model()},
            {"priority", job.priority()},
            {"needs",
             {{"device", NameOf(job.needs().kind())},
              {"nodes", job.needs().nodes()},
              {"devices_per_node", job.needs().devices_per_node()},
              {"generators", job.needs().generators()}}},
            {"placement", shares},
            {"generators", generators},
            {"device", Text(progress.device())},
            {"step", progress.step()},
            {"last_step", progress.last_step()},
            {"checkpoint_step", progress.checkpoint_step()},
            {"attempts", job.attempts()},
            {"restarts", job.restarts()},
            {"last_fault", Text(job.last_fault())},
            {"working_directory", job.working_directory()},
            {"checkpoint_dir", Text(job.checkpoint_dir())},
            {"log_folder", Text(progress.log_folder())},
            {"log_folders", Array(job.log_folders())},
            {"model_folder", Text(progress.model_folder())},
            {"submitted_at", Time(job.submitted_at())},
            {"started_at", Time(job.started_at())},
            {"ended_at", Time(job.ended_at())},
            {"stepped_at", Time(job.stepped_at())},
            {"checkpointed_at", Time(job.checkpointed_at())}};
  if (!progress.metrics().empty()) {
    json["metrics"] = std::map<std::string, double>(progress.metrics().begin(), progress.metrics().end());
  }
  return json;
}

Json ToJson(const proto::Node& node) {
  Json devices = Json::array();
  for (const proto::Device& device : node.devices()) {
    Json& json =
        devices.emplace_back(Json{{"name", device.name()}, {"job", device.job() > 0 ? Json(device.job()) : Json()}});
    if (device.memory_bytes() == 0) continue;
    json.update({{"uuid", device.uuid()},
                 {"memory_bytes", device.memory_bytes()},
                 {"used_memory_bytes", device.used_memory_bytes()},
                 {"utilization", device.utilization()}});
  }
  return {{"name", node.name()},
          {"state", NameOf(node.state())},
          {"device", NameOf(node.kind())},
          {"devices", devices},
          {"address", node.address()},
          {"version", node.version()},
          {"heard_at", Time(node.heard_at())}};
}

}  // namespace reins
