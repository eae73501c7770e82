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

EngineSettings ReadSettings(const Json& job) {
  const Json& loss = job.at("loss");
  const Json& sampling = job.at("sampling");
  return {.device = job.at("device") == "cuda" ? DeviceChoice::kCuda : DeviceChoice::kCpu,
          .precision = job.at("precision") == "bfloat16" ? Precision::kBfloat16 : Precision::kFloat32,
          .max_sequence_length = job.at("max_sequence_length"),
          .max_concurrent_responses = 8,
          .with_reference = true,
          .sampling = {sampling.at("temperature"), sampling.at("top_p"), sampling.at("top_k")},
          .optimizer = {.max_grad_norm = Optional(job.at("max_grad_norm")), .decay_vectors = job.at("decay_vectors")},
          .loss = {.ratio_clip_min = loss.at("ratio_clip_min"),
                   .ratio_clip_max = loss.at("ratio_clip_max"),
                   .ratio_clip_c = Optional(loss.at("ratio_clip_c")),
                   .token_level_loss = loss.at("token_level_loss"),
                   .use_importance_sampling_correction = loss.at("use_importance_sampling_correction"),
                   .kl_penalty = loss.at("kl_penalty"),
                   .kl_estimator = static_cast<KlEstimator>(loss.at("kl_estimator").get<int>() - 1),
                   .kl_input_clamp = Optional(loss.at("kl_input_clamp")),
                   .kl_output_clamp = Optional(loss.at("kl_output_clamp")),
                   .use_on_policy_kl_approximation = loss.at("use_on_policy_kl_approximation")}};
}

Batch ReadBatch(const Json& job) {
  Batch batch{job.at("prompts"), {}, job.at("per_sample"), job.at("per_token")};
  for (const Json& sample : job.at("samples")) batch.samples.push_back({sample.at(0), sample.at(1)});
  return batch;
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
  const Json job = ReadJson(job_file);
  const std::filesystem::path model = job.at("model").get<std::string>();
  const EngineSettings settings = ReadSettings(job);
  const Batch batch = ReadBatch(job);
  const auto engine = Engine::Create(ParseModelShape(ReadJson(model / "config.json"), model), model, settings,
                                     [](const auto&...) { return std::nullopt; });
  const auto new_folder = [&](const char* name) {
    std::filesystem::create_directory(job_file.parent_path() / name);
    return job_file.parent_path() / name;
  };

  Json result{{"generated", Generate(*engine, batch, settings.sampling)},
              {"reference_log_probs", engine->ReferenceLogProbs(batch)}};
  for (int step = 0; step < job.at("steps"); ++step) {
    engine->BeginStep({job.at("valid_tokens"), job.at("valid_sequences")});
    const Accumulated accumulated = engine->Accumulate(batch);
    if (step == 0) {
      result["log_probs"] = accumulated.log_probs;
      result["metrics"] = accumulated.metrics;
      engine->SaveGradients(new_folder("gradients"));
    }
    result["grad_norms"].push_back(engine->ApplyStep({job.at("learning_rate"), job.at("weight_decay")}).grad_norm);
  }
  engine->SaveWeights(new_folder("weights"));
  WriteFileDurably(job_file.parent_path() / "result.json", result.dump());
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
