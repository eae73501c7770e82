#include "controller/monitor/exposition.h"

#include <absl/strings/str_cat.h>
#include <prometheus/metric_family.h>
#include <prometheus/text_serializer.h>

#include <algorithm>
#include <array>
#include <vector>

#include "algorithms/timings.h"
#include "controller/job_words.h"

namespace reins::monitor {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

struct LoggedMetric {
  const char* name;
  const char* logged_as;
  const char* help;
};

constexpr std::array<LoggedMetric, 9> kLoggedMetrics{{
    {"job_step_seconds", "timing/train/total_step_time", "Length of the latest step, with its validation and saving."},
    {"job_tokens_per_second", "performance/tokens_per_sec", "Prompt and response tokens over the latest step's time."},
    {"job_reward", "train/reward", "Mean reward of the latest step."},
    {"job_loss", "train/loss", "Loss of the latest step."},
    {"job_kl", "train/kl_penalty", "KL divergence from the reference model, without its coefficient."},
    {"job_entropy", "train/approx_entropy", "Entropy of the policy, estimated from sampled tokens."},
    {"job_gradient_norm", "train/grad_norm", "Norm of the latest gradient, before clipping."},
    {"job_validation_accuracy", "validation/accuracy", "Mean reward of the latest validation."},
    {"job_peak_memory_bytes", "engine/peak_memory_bytes", "The most device memory that a worker has used."},
}};

constexpr std::array kPhases{phase::kData,
                             phase::kGeneration,
                             phase::kReward,
                             phase::kLogProbs,
                             phase::kAdvantages,
                             phase::kTraining,
                             phase::kValueInference,
                             phase::kValueTraining,
                             phase::kCheckpointing,
                             phase::kPrepareGeneration,
                             phase::kExposedGeneration,
                             phase::kWeightSync};

// Built anew for each scrape, so the series of a job or node end with it.
class Families {
 public:
  void Gauge(const std::string& name, const char* help, double value, const Labels& labels = {}) {
    Add(name, help, prometheus::MetricType::Gauge, labels).gauge.value = value;
  }
  void Counter(const std::string& name, const char* help, double value) {
    Add(name, help, prometheus::MetricType::Counter, {}).counter.value = value;
  }
  std::string Text() const { return prometheus::TextSerializer().Serialize(families_); }

 private:
  prometheus::ClientMetric& Add(const std::string& name, const char* help, prometheus::MetricType type,
                                const Labels& labels) {
    const auto [place, is_new] = places_.try_emplace(name, families_.size());
    if (is_new) families_.push_back({.name = "reins_" + name, .help = help, .type = type});
    return families_[place->second].metric.emplace_back(prometheus::ClientMetric{.label = labels});
  }

  std::vector<prometheus::MetricFamily> families_;
  std::map<std::string, size_t> places_;
};

void AddQueue(const ClusterSummary& summary, double now, Families& families) {
  for (int number = 0; number < proto::Job::State_ARRAYSIZE; ++number) {
    const auto state = static_cast<proto::Job::State>(number);
    const auto count = summary.jobs_in_state.find(state);
    families.Gauge("jobs", "Stored jobs.", count == summary.jobs_in_state.end() ? 0 : count->second,
                   {{"state", NameOf(state)}});
  }
  families.Gauge("queue_longest_wait_seconds", "How long the longest-queued job has waited.",
                 summary.longest_queued_since > 0 ? now - summary.longest_queued_since : 0);
  families.Counter("restarts_total", "Restarts of jobs after a fault.", summary.restarts);
  families.Counter("failures_total", "Jobs that have failed.", summary.failures);
}

void AddGpus(const proto::Node& node, Families& families) {
  for (int index = 0; index < node.devices_size(); ++index) {
    const proto::Device& device = node.devices(index);
    if (device.memory_bytes() == 0) continue;
    const Labels labels{{"node", node.name()}, {"gpu", absl::StrCat(index)}};
    families.Gauge("gpu_memory_bytes", "A GPU's memory.", device.memory_bytes(), labels);
    families.Gauge("gpu_memory_used_bytes", "A GPU's memory in use.", device.used_memory_bytes(), labels);
    families.Gauge("gpu_utilization_ratio", "Share of the time that a GPU ran a kernel.", device.utilization(), labels);
  }
}

void AddNodes(const proto::NodeList& nodes, Families& families) {
  std::map<proto::Node::State, int> nodes_in_state;
  std::map<std::pair<proto::DeviceKind, std::string>, int> devices;
  for (const proto::Node& node : nodes.nodes()) {
    ++nodes_in_state[node.state()];
    const char* without_job = node.state() == proto::Node::READY ? "free" : "unavailable";
    for (const proto::Device& device : node.devices())
      ++devices[{node.kind(), device.job() > 0 ? "busy" : without_job}];
    const bool up = node.state() != proto::Node::LOST;
    families.Gauge("node_up", "0 if a node's agent has fallen silent, and otherwise 1.", up, {{"node", node.name()}});
    if (up) AddGpus(node, families);
  }
  for (int number = 0; number < proto::Node::State_ARRAYSIZE; ++number) {
    const auto state = static_cast<proto::Node::State>(number);
    families.Gauge("nodes", "Nodes that have joined.", nodes_in_state[state], {{"state", NameOf(state)}});
  }
  for (const proto::DeviceKind kind : {proto::CUDA, proto::CPU}) {
    for (const char* state : {"busy", "free", "unavailable"}) {
      families.Gauge("devices", "GPUs and CPU workers.", devices[{kind, state}],
                     {{"kind", NameOf(kind)}, {"state", state}});
    }
  }
}

void AddJob(const proto::Job& job, double now, Families& families) {
  const proto::Progress& progress = job.progress();
  const Labels labels{{"job_id", absl::StrCat(job.id())}};
  int devices = job.generators_size();
  for (const proto::Share& share : job.shares()) devices += share.devices_size();
  families.Gauge("job_devices", "Devices that a running job holds.", devices, labels);
  families.Gauge("job_step", "The latest step that has finished.", progress.step(), labels);
  families.Gauge("job_planned_steps", "The step at which the job will finish, or 0 if that is not known yet.",
                 progress.last_step(), labels);
  families.Gauge("job_restarts", "Restarts of this job after a fault.", job.restarts(), labels);
  families.Gauge("job_last_step_timestamp_seconds", "When the latest step ended or, if later, this attempt began.",
                 job.stepped_at(), labels);
  if (!job.checkpoint_dir().empty()) {
    families.Gauge("job_checkpoint_age_seconds", "Time since the newest checkpoint or, if later, the job's start.",
                   now - std::max(job.checkpointed_at(), job.started_at()), labels);
  }

  const auto add_logged = [&](const char* name, const std::string& logged_as, const char* help, const Labels& with) {
    const auto value = progress.metrics().find(logged_as);
    if (value != progress.metrics().end()) families.Gauge(name, help, value->second, with);
  };
  const auto add_phase = [&](const char* phase, const std::string& logged_as) {
    add_logged("job_phase_seconds", logged_as, "Time in a phase, in the latest step that had it.",
               {labels.front(), {"phase", phase}});
  };
  for (const LoggedMetric& metric : kLoggedMetrics) add_logged(metric.name, metric.logged_as, metric.help, labels);
  for (const char* phase : kPhases) add_phase(phase, absl::StrCat("timing/train/", phase));
  add_phase("validation", kValidationSeconds);
}

}  // namespace

std::string Exposition(const ClusterSummary& summary, const proto::NodeList& nodes, double now) {
  Families families;
  families.Gauge("build_info", "Always 1.", 1, {{"version", REINS_VERSION}});
  AddQueue(summary, now, families);
  AddNodes(nodes, families);
  for (const proto::Job& job : summary.running) AddJob(job, now, families);
  return families.Text();
}

}  // namespace reins::monitor
