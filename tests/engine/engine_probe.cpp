// Lets the Python tests drive the engine: engine_probe JOB.json writes result.json, gradients/ and weights/ beside it.

#include <iostream>
#include <nlohmann/json.hpp>

#include "base/files.h"
#include "engine/engine.h"

namespace reins {
namespace {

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
  }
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
  return settings;
}

Batch ReadBatch(const Json& job) {
  Batch batch{job.at("prompts"), {}, job.at("per_sample"), job.at("per_token")};
  for (const Json& sample : job.at("samples")) batch.samples.push_back({sample.at(0), sample.at(1)});
  return batch;
}

std::unique_ptr<Engine> MakeEngine(const Json& job, const EngineSettings& settings) {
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
  std::unique_ptr<Engine> engine =
      Engine::Create(shapes, weights, settings, [](const auto&...) { return std::nullopt; });
  if (job.contains("state")) engine->LoadState(Role::kPolicy, job.at("state").get<std::string>());
  return engine;
}

Json Generate(Engine& engine, const Batch& batch, const Sampling& sampling) {
  for (size_t i = 0; i < batch.prompts.size(); ++i) engine.Submit({i, batch.prompts[i], 2, 24, sampling, i});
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

void Probe(const std::filesystem::path& job_file) {
  const std::filesystem::path folder = job_file.parent_path();
  const Json job = ReadJson(job_file);
  const EngineSettings settings = ReadSettings(job);
  const Batch batch = ReadBatch(job);
  const Denominators denominators{job.at("valid_tokens"), job.at("valid_sequences"), job.at("positive_tokens")};
  const std::unique_ptr<Engine> engine = MakeEngine(job, settings);

  Json result{{"evaluated", engine->Evaluate(Role::kPolicy, batch, denominators).metrics}};
  if (settings.generates) {
    result["generated"] = Generate(*engine, batch, settings.sampling);
    result["reference_scores"] = engine->Score(Role::kReference, batch);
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
  }
  engine->SaveState(Role::kPolicy, /*with_optimizer=*/false)(folder);
  WriteFileDurably(folder / "result.json", result.dump());
}

}  // namespace
}  // namespace reins

int main(int argc, char** argv) try {
  if (argc != 2) throw std::invalid_argument("usage: engine_probe JOB.json");
  reins::Probe(argv[1]);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
