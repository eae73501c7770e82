// Lets the Python tests drive the engine: engine_probe JOB.json writes result.json, gradients/ and weights/ beside it.
// A job with a layout runs as a process for each rank, and the first rank of replica N > 0 writes result.N.json.

#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <absl/strings/escaping.h>

#include <csignal>
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>
#include <thread>

#include "base/files.h"
#include "engine/engine.h"

namespace reins {
namespace {

class FileRendezvous final : public Rendezvous {
 public:
  explicit FileRendezvous(std::filesystem::path folder) : folder_(std::move(folder)) { create_directories(folder_); }

  void Set(const std::string& key, const std::string& value) override { WriteFileDurably(PathOf(key), value); }
  std::string Get(const std::string& key) override {
    while (!exists(PathOf(key))) std::this_thread::sleep_for(std::chrono::milliseconds(2));
    return ReadFile(PathOf(key));
  }

 private:
  std::filesystem::path PathOf(const std::string& key) const { return folder_ / absl::WebSafeBase64Escape(key); }

  std::filesystem::path folder_;
};

ParallelLayout ReadLayout(const Json& job, const char* name) {
  const auto sizes = job.value(name, job.value("layout", Json{1, 1, 1})).get<std::array<int64_t, 3>>();
  return {sizes[0], sizes[1], sizes[2]};
}

std::optional<double> Optional(const Json& value) {
  return value.is_null() ? std::nullopt : std::optional(value.get<double>());
}

PolicyLossSettings ReadPolicyLoss(const Json& loss) {
  const std::map<Json, ImportanceTruncation> truncations{{nullptr, ImportanceTruncation::kNone},
                                                         {"tis", ImportanceTruncation::kTis},
                                                         {"icepop", ImportanceTruncation::kIcepop},
                                                         {"seq-mask-tis", ImportanceTruncation::kSequenceMask}};
  return {.ratio_clip_min = loss.at("ratio_clip_min"),
          .ratio_clip_max = loss.at("ratio_clip_max"),
          .ratio_clip_c = Optional(loss.at("ratio_clip_c")),
          .token_level_loss = loss.at("token_level_loss"),
          .use_importance_sampling_correction = loss.at("use_importance_sampling_correction"),
          .kl_penalty = loss.at("kl_penalty"),
          .kl_estimator = static_cast<KlEstimator>(loss.at("kl_estimator").get<int>() - 1),
          .kl_input_clamp = Optional(loss.at("kl_input_clamp")),
          .kl_output_clamp = Optional(loss.at("kl_output_clamp")),
          .use_on_policy_kl_approximation = loss.at("use_on_policy_kl_approximation"),
          .force_on_policy_ratio = loss.at("force_on_policy_ratio"),
          .disable_ppo_ratio = loss.at("disable_ppo_ratio"),
          .sequence_level_importance_ratios = loss.at("sequence_level_importance_ratios"),
          .use_cispo = loss.at("use_cispo"),
          .truncation = truncations.at(loss.at("truncation")),
          .truncation_min = loss.at("truncation_min"),
          .truncation_max = loss.at("truncation_max"),
          .positive_example_nll_weight = loss.at("positive_example_nll_weight")};
}

LossSettings ReadLoss(const Json& loss) {
  const std::string kind = loss.at("kind");
  if (kind == "policy") return ReadPolicyLoss(loss);
  if (kind == "value") return ValueLossSettings{loss.at("scale"), Optional(loss.at("cliprange"))};
  if (kind == "sft") return SupervisedLossSettings{};
  if (kind == "rm") return RewardModelLossSettings{};
  if (kind == "dpo") {
    return DpoLossSettings{loss.at("beta"), loss.at("preference_loss_weight"), loss.at("sft_loss_weight"),
                           loss.at("preference_average_log_probs"), loss.at("sft_average_log_probs")};
  }
  return DistillationLossSettings{loss.at("top_k"), loss.at("forward_kl_weight"), loss.at("zero_outside_topk")};
}

EngineSettings ReadSettings(const Json& job) {
  const Json& sampling = job.at("sampling");
  TrainingSettings training{
      ReadLoss(job.at("loss")),
      {.max_grad_norm = Optional(job.at("max_grad_norm")), .decay_vectors = job.at("decay_vectors")}};
  if (job.contains("lora")) {
    const Json& lora = job.at("lora");
    training.lora = {.rank = lora.at("rank"), .alpha = lora.at("alpha"), .target_modules = lora.at("target_modules")};
    training.lora->dropout = lora.value("dropout", 0.0);
    training.lora->dropout_before = lora.value("dropout_before", false);
  }
  training.freeze_vision_tower = job.value("freeze_vision_tower", false);
  const bool scalar = job.at("loss").at("kind") == "value" || job.at("loss").at("kind") == "rm";
  EngineSettings settings{.device = job.at("device") == "cuda" ? DeviceChoice::kCuda : DeviceChoice::kCpu,
                          .precision = job.at("precision") == "bfloat16" ? Precision::kBfloat16 : Precision::kFloat32,
                          .max_sequence_length = job.at("max_sequence_length"),
                          .max_concurrent_samples = 8,
                          .generates = !scalar,
                          .with_reference = !scalar,
                          .sampling = {sampling.at("temperature"), sampling.at("top_p"), sampling.at("top_k")},
                          .policy = training};
  if (job.contains("teacher_temperature")) settings.teacher_temperature = job.at("teacher_temperature");
  if (job.contains("micro_batch_tokens")) settings.micro_batch_tokens = job.at("micro_batch_tokens");
  settings.layouts = {.policy = ReadLayout(job, "layout"), .teacher = ReadLayout(job, "teacher_layout")};
  return settings;
}

Batch ReadBatch(const Json& job) {
  Batch batch{job.at("prompts"), {}, job.at("per_sample"), job.at("per_token")};
  for (const Json& sample : job.at("samples")) batch.samples.push_back({sample.at(0), sample.at(1)});
  for (const Json& of_prompt : job.value("images", Json::array())) {
    Images& images = batch.images.emplace_back();
    for (const Json& image : of_prompt) {
      images.push_back(
          {std::make_shared<const std::string>(ReadFile(image.at("file").get<std::string>())), image.at("tiles")});
    }
  }
  return batch;
}

std::unique_ptr<Engine> MakeEngine(const Json& job, const EngineSettings& settings, const Seat& seat) {
  const auto shape_in = [](const std::filesystem::path& folder) {
    return ParseModelShape(ReadJson(folder / "config.json"), folder);
  };
  JobWeights weights{job.at("model").get<std::string>()};
  JobShapes shapes{shape_in(*weights.policy)};
  shapes.policy.scalar_head = !settings.generates;
  if (job.contains("teacher")) {
    weights.teacher = job.at("teacher").get<std::string>();
    shapes.teacher = shape_in(*weights.teacher);
  }
  const auto bare_pixels = [](const Image& image) { return Tiles{{image.file->begin(), image.file->end()}}; };
  std::unique_ptr<Engine> engine =
      Engine::Create(shapes, weights, settings, [](const auto&...) { return std::nullopt; }, seat, bare_pixels);
  if (job.contains("state") && !settings.mirrors_policy)
    engine->LoadState(Role::kPolicy, job.at("state").get<std::string>());
  return engine;
}

Json Generate(Engine& engine, const Batch& batch, const Sampling& sampling) {
  for (size_t i = 0; i < batch.prompts.size(); ++i) {
    engine.Submit({.id = i,
                   .prompt = batch.prompts[i],
                   .responses = 2,
                   .max_new_tokens = 24,
                   .sampling = sampling,
                   .key = i,
                   .images = batch.ImagesOf(i)});
  }
  Json generated = Json::array();
  while (engine.Generating()) {
    for (const GeneratedGroup& group : engine.Advance()) {
      for (const Response& response : group.responses) {
        generated.push_back({{"prompt", group.id}, {"tokens", response.tokens}, {"log_probs", response.log_probs}});
      }
    }
  }
  return generated;
}

WeightLink LinkOf(const Json& job) { return {"link", ReadLayout(job, "layout"), job.value("generators", 0)}; }

void Train(const Json& job, const std::filesystem::path& folder, const Seat& seat) {
  const EngineSettings settings = ReadSettings(job);
  const ParallelLayout& layout = settings.layouts.policy;
  const int64_t replica = seat.rank / layout.ReplicaSize();
  const bool first = seat.rank % layout.ReplicaSize() == 0;
  const Batch whole = ReadBatch(job);
  const auto cuts = job.value("cuts", std::vector<size_t>{0, whole.samples.size()});
  const Batch batch = first ? whole.Slice(cuts.at(replica), cuts.at(replica + 1)) : Batch();
  const Denominators denominators{job.at("valid_tokens"), job.at("valid_sequences"), job.at("positive_tokens")};
  const std::unique_ptr<Engine> engine = MakeEngine(job, settings, seat);

  Json result{{"evaluated", engine->Evaluate(Role::kPolicy, batch, denominators).metrics}};
  if (settings.generates) {
    if (job.value("generate", true)) result["generated"] = Generate(*engine, whole, settings.sampling);
    // A teacher's replicas may be others, with other samples.
    if (!job.contains("teacher")) result["reference_scores"] = engine->Score(Role::kReference, batch);
  }
  for (int step = 0; step < job.at("steps"); ++step) {
    engine->BeginStep(Role::kPolicy, denominators);
    const Accumulated accumulated = engine->Accumulate(Role::kPolicy, batch);
    if (step == 0) {
      result["scores"] = accumulated.scores;
      result["metrics"] = accumulated.metrics;
      engine->SaveGradients(Role::kPolicy, folder / "gradients");
    }
    const Applied applied = engine->ApplyStep(Role::kPolicy, {job.at("learning_rate"), job.at("weight_decay")});
    result["grad_norms"].push_back(applied.grad_norm);
    if (!job.contains("generators")) continue;
    engine->SaveGenerationWeights(folder / ("sent" + std::to_string(step)));
    // The last tensor group, whose weights are mostly the others' updates.
    if (seat.rank >= layout.Ranks() - layout.tensor) {
      std::async(std::launch::async, [&] { engine->SendWeights(LinkOf(job)); }).get();
    }
  }
  engine->SaveState(Role::kPolicy, job.value("with_optimizer", false))(folder);
  const std::string name = replica == 0 ? "result.json" : "result." + std::to_string(replica) + ".json";
  if (first) WriteFileDurably(folder / name, result.dump());
}

void Mirror(const Json& job, const std::filesystem::path& folder, const Seat& seat) {
  EngineSettings settings = ReadSettings(job);
  settings.mirrors_policy = true;
  settings.layouts.policy = {.tensor = LinkOf(job).receivers};
  const std::unique_ptr<Engine> engine = MakeEngine(job, settings, seat);
  for (int step = 0; step < job.at("steps"); ++step) {
    engine->ReceiveWeights(LinkOf(job), step + 1);
    engine->SaveGenerationWeights(folder / ("received" + std::to_string(step)));
  }
  const Json generated = Generate(*engine, ReadBatch(job), settings.sampling);
  if (seat.rank == 0) WriteFileDurably(folder / "mirrored.json", generated.dump());
}

// Returns the exit status of this process, which may be a rank's.
int Probe(const std::filesystem::path& job_file) {
  const std::filesystem::path folder = job_file.parent_path();
  const Json job = ReadJson(job_file);
  const int64_t trainers = ReadLayout(job, "layout").Ranks();
  const int64_t ranks = trainers + LinkOf(job).receivers;
  if (ranks == 1) {
    Train(job, folder, {});
    return 0;
  }
  const auto rendezvous = std::make_shared<FileRendezvous>(folder / ("rendezvous" + std::to_string(getpid())));
  for (int64_t rank = 0; rank < ranks; ++rank) {
    if (fork() != 0) continue;
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    // NCCL lets ranks share a GPU only if it takes them for other hosts.
    setenv("NCCL_HOSTID", std::to_string(rank).c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", "lo", 1);
    setenv("NCCL_IB_DISABLE", "1", 1);
    const bool trains = rank < trainers;
    const Seat seat{.rank = trains ? rank : rank - trainers,
                    .team = trains ? "trainers" : "generators",
                    .neighbours = ranks,
                    .rendezvous = rendezvous};
    (trains ? Train : Mirror)(job, folder, seat);
    return 0;
  }
  for (int status = 0; wait(&status) > 0;) {
    if (status != 0) return 1;
  }
  return 0;
}

}  // namespace
}  // namespace reins

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: engine_probe JOB.json");
  return reins::Probe(argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
