// Measures what the driver adds to a step of the 7B PPO recipe on 64 workers, and its memory:
//
//   driver_bench [OVERRIDE...]
//
// The controller, the agent, the driver and the workers' services are the real ones, over TLS, and so are the
// tokenizing, the grading and the logs. Only the engines are stand-ins that take no time, so all of a step's time is
// overhead, the workers' own share included. It writes its model folder and its data itself, and needs no other file.

#include "controller/driver/driver.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <sys/resource.h>

#include <iostream>
#include <nlohmann/json.hpp>

#include "algorithms/checks/history.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/parallel.h"
#include "base/safetensors.h"
#include "base/secrets.h"
#include "bench/stand_in_engine.h"
#include "controller/private_cluster.h"
#include "proto/heartbeat.h"
#include "spec/config/job_config.h"
#include "workers/worker.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kWorkerName = "stand-in-worker";
constexpr int64_t kVocabulary = 152'064;
constexpr int64_t kPrompts = 2048;
constexpr int64_t kPromptWords = 2000;  // With the responses, a step has 20 million tokens.

// NeMo RL's ppo-dsr1-7b-math-8n8g-megatron, on one node.
constexpr const char* kRecipe = R"(
ppo:
  num_prompts_per_step: 2048
  num_generations_per_prompt: 1
  ppo_epochs: 1
  max_num_steps: 6
  max_num_epochs: 1000
  reward_scaling: {enabled: true, source_min: 0, source_max: 1, target_min: -1, target_max: 1}
loss_fn:
  ratio_clip_c: 3
  reference_policy_kl_penalty: 0.001
  use_importance_sampling_correction: true
  truncated_importance_sampling_type: tis
  truncated_importance_sampling_ratio: 5
value_loss_fn: {cliprange: 0.5}
policy:
  model_name: model
  train_global_batch_size: 256
  max_total_sequence_length: 10240
  generation: {max_new_tokens: 8192}
  dtensor_cfg: {tensor_parallel_size: 4, context_parallel_size: 2}
value:
  model_name: model
  train_global_batch_size: 256
  dtensor_cfg: {tensor_parallel_size: 2}
data:
  max_input_seq_length: 2048
  train: {dataset_name: ResponseDataset, data_path: questions.jsonl}
env: {math: {math_verify_impl: dapo_math_verify}}
checkpointing: {enabled: false}
logger: {log_dir: logs}
cluster: {device: cpu, gpus_per_node: 64, max_restarts: 0}
)";

// Byte-level BPE whose merges spell words of up to four letters. Returns those words.
std::vector<std::string> WriteTokenizer(const fs::path& folder) {
  std::string vocabulary;
  int next_stand_in = 256;  // A byte that is not printable is spelled as a character from U+0100 on.
  for (int byte = 0; byte < 256; ++byte) {
    const bool printable = (byte > ' ' && byte <= '~') || (byte >= 0xA1 && byte != 0xAD);
    absl::StrAppendFormat(&vocabulary, R"(%s"\u%04x": %d)", byte > 0 ? "," : "", printable ? byte : next_stand_in++,
                          byte);
  }
  std::string merges;
  std::vector<std::string> words{""};
  for (int64_t made = 0; 256 + made < kVocabulary; ++made) {
    const std::string stem = words[made / 26];
    const char letter = static_cast<char>('a' + (made % 26));
    absl::StrAppendFormat(&merges, R"(%s"Ġ%s %c")", made > 0 ? "," : "", stem, letter);
    absl::StrAppendFormat(&vocabulary, R"(,"Ġ%s": %d)", words.emplace_back(stem + letter), 256 + made);
  }
  WriteFileDurably(folder / "tokenizer.json", absl::StrFormat(R"({
    "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"},
    "added_tokens": [], "model": {"type": "BPE", "merges": [%s], "vocab": {%s}}})",
                                                              merges, vocabulary));
  WriteJson(folder / "tokenizer_config.json",
            {{"chat_template", "{% for m in messages %}{{ m.content }}{% endfor %}"}});
  words.erase(words.begin());
  return words;
}

void WriteInputs() {
  fs::create_directory("model");
  WriteJson("model/config.json", {{"model_type", "qwen2"},
                                  {"architectures", {"Qwen2ForCausalLM"}},
                                  {"vocab_size", kVocabulary},
                                  {"eos_token_id", StandInEngine::kEndOfText},
                                  {"hidden_size", 3584},
                                  {"intermediate_size", 18944},
                                  {"num_hidden_layers", 28},
                                  {"num_attention_heads", 28},
                                  {"num_key_value_heads", 4},
                                  {"max_position_embeddings", 131072}});
  WriteModelSafetensors("model", {{"unread", "F32", {1}}}, [](size_t) { return std::string_view("zero"); });
  const std::vector<std::string> words = WriteTokenizer("model");
  std::string rows;
  for (int64_t row = 0; row < kPrompts; ++row) {
    rows += R"({"output": "1", "input": ")";
    for (int64_t i = 0; i < kPromptWords; ++i) absl::StrAppend(&rows, " ", words[SubKey(row, i) % words.size()]);
    rows += "\"}\n";
  }
  WriteFileDurably("questions.jsonl", rows);
}

// The log folder. Afterwards the job's processes have all been waited for.
fs::path RunOnStandIns(const JobConfig& config) {
  const fs::path self = fs::read_symlink("/proc/self/exe");
  fs::create_symlink(self, kWorkerName);
  const PrivateCluster cluster(config, {self, fs::absolute(kWorkerName)}, kDefaultHeartbeatTimeout);
  const JobClient client = cluster.Client();
  proto::Submission submission;
  submission.set_resolved_config(config.resolved_json);
  submission.set_working_directory(fs::current_path());
  const proto::Job job =
      client.Wait(client.Submit(submission).id(), [](const proto::LogLine& line) { LogInfo(line.text()); });
  if (job.state() != proto::Job::FINISHED) throw Error(job.reason());
  return job.progress().log_folder();
}

// Without the first step, which warms up.
double Median(const checks::Series& series) {
  std::vector<double> values;
  for (const auto& [step, value] : series) {
    if (step > 1 || series.size() == 1) values.push_back(value);
  }
  std::ranges::sort(values);
  return values.at(values.size() / 2);
}

// Of children, that of the largest.
double PeakGigabytes(int who) {
  rusage usage{};
  getrusage(who, &usage);
  return static_cast<double>(usage.ru_maxrss) * 1024 / 1e9;
}

void Measure(const std::vector<std::string>& overrides) {
  WriteInputs();
  const JobConfig config = ParseJobConfig(kRecipe, overrides);
  const checks::History history = checks::ReadHistory(RunOnStandIns(config));
  const auto row = [](std::string_view name, double value, const char* unit) {
    std::cout << absl::StrFormat("%-42s %8.3f %s\n", name, value, unit);
  };
  std::cout << config.cluster.gpus_per_node << " workers on " << UsableCores() << " cores\n";
  row("Tokens a step", Median(history.at("train/total_num_tokens")) / 1e6, "million");
  row("Median step after the first", Median(history.at("timing/train/total_step_time")), "s");
  constexpr std::string_view kPhase = "timing/train/";
  for (const auto& [name, series] : history) {
    if (!name.starts_with(kPhase) || name.ends_with("total_step_time") || name.ends_with("per_gpu")) continue;
    row("  " + name.substr(kPhase.size()), Median(series), "s");
  }
  row("Peak memory of the driver", PeakGigabytes(RUSAGE_CHILDREN), "GB");
  row("Peak memory of the controller and agent", PeakGigabytes(RUSAGE_SELF), "GB");
}

std::unique_ptr<Engine> CreateStandIn(const JobShapes& shapes, const JobWeights&, const EngineSettings& settings,
                                      StopRule stop_rule, const Seat&, const TileReader&) {
  return std::make_unique<StandInEngine>(shapes, settings, std::move(stop_rule));
}

int Main(const fs::path& program, const std::vector<std::string>& arguments) {
  if (program.filename() == kWorkerName) return RunWorker({StandInEngine::Survey, CreateStandIn});
  if (arguments == std::vector<std::string>{"driver"}) RunDriver();
  const fs::path folder = fs::temp_directory_path() / ("reins-driver-bench-" + MakeToken());
  fs::create_directory(folder);
  const absl::Cleanup remove = [&] {
    std::error_code ignored;
    fs::remove_all(folder, ignored);
  };
  fs::current_path(folder);
  Measure(arguments);
  return EXIT_SUCCESS;
}

}  // namespace
}  // namespace reins

int main(int count, char** arguments) {
  try {
    return reins::Main(arguments[0], {arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    reins::LogError(error.what());
    return EXIT_FAILURE;
  }
}
