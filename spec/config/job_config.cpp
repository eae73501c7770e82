#include "spec/config/job_config.h"

#include "base/error.h"
#include "base/files.h"
#include "spec/config/env_section.h"
#include "spec/config/expression.h"
#include "spec/config/key_check.h"
#include "spec/config/recipe.h"
#include "spec/config/redaction.h"
#include "spec/config/sections.h"
#include "spec/config/yaml.h"

namespace reins {
namespace config {
namespace {

BenchConfig ReadBench(const Setting& bench) {
  BenchConfig config;
  const Setting model = bench["model"];
  model.Require("name a folder with a config.json, or give that file's fields here");
  if (model.IsMap()) {
    config.model_config = model.ReadJsonObject();
  } else {
    const std::filesystem::path folder = model.ReadInputPath(PathKind::kFolder).value_or("");
    if (!std::filesystem::exists(folder / "config.json")) model.Reject("that is not a folder with a config.json");
    config.model_config = ReadJson(folder / "config.json").dump();
  }
  bench["prompts"].Read(config.workload.prompts, kCount);
  bench["generations"].Read(config.workload.generations, kCount);
  bench["prompt_tokens"].Read(config.workload.prompt_tokens, kCount);
  bench["median"].Read(config.workload.median, kCount);
  bench["sigma"].Read(config.workload.sigma, kZeroOrMore);
  bench["cap"].Read(config.workload.cap, kCount);
  bench["steps"].Read(config.steps, kCount);
  return config;
}

void ReadTraining(const Setting& root, JobConfig& job) {
  ReadLoop(root, job);
  if (job.Generates()) ReadRolloutSizes(root, job);
  ReadPolicy(root["policy"], job);
  ReadData(root, job);
  if (job.Generates() && !job.bench) ReadEnvironments(root["env"], job);
  ReadObjective(root, job);
  ReadValidation(root[AlgorithmName(job.algorithm)], job);
  if (job.bench) {
    job.checkpointing.enabled = false;
  } else {
    ReadCheckpointing(root["checkpointing"], job);
  }
}

void ReadSections(const Setting& root, JobConfig& job) {
  RequireAlgorithm(root, job.algorithm);
  if (root["bench"].HasValue()) job.bench = ReadBench(root["bench"]);
  ReadCluster(root, job);
  if (job.Trains()) {
    ReadTraining(root, job);
  } else {
    ReadEvaluatedModel(root, job);
    ReadEvaluation(root, job);
    ReadData(root, job);
    ReadEnvironments(root["env"], job);
  }
  job.logger = ReadLogger(root["logger"]);
  ReadParallelSizes(root, job);
}

void EscapeAll(Json& tree) {
  if (tree.is_string()) tree = EscapeInterpolations(tree.get<std::string>());
  if (!tree.is_structured()) return;
  for (Json& child : tree) EscapeAll(child);
}

}  // namespace

KeyScope ScopeOf(const Setting& root, const JobConfig& job) {
  return {.rules = KeyRules(job, OwnEnvironmentNames(root["env"])), .idle = IdleSections(root, job)};
}

}  // namespace config

bool JobConfig::NeedsReference() const {
  const auto* loss = std::get_if<PolicyLossSettings>(&policy.training.loss);
  const bool kl_in_loss = Trains() && loss != nullptr && loss->kl_penalty != 0;
  return algorithm == Algorithm::kDpo || kl_in_loss || advantages.reward_kl.has_value();
}

JobConfig ReadJobConfig(const config::Recipe& recipe) {
  const config::Setting root(recipe);
  JobConfig job = config::DefaultJob(config::ChooseAlgorithm(root));
  const config::KeyScope scope = config::ScopeOf(root, job);
  config::CheckKeys(recipe, scope,
                    root["bench"].HasValue() ? std::vector<std::string>() : UnavailableData(root["data"], job));
  config::ReadSections(root, job);
  job.keys_without_effect = config::KeysWithoutEffect(recipe, scope, root.KeysRead());

  const Json& real = root.Completed();
  const Json shown = config::HideSecrets(config::HideLike(real, recipe.values(), recipe.shown()), {}, real);
  Json resolved = shown;
  config::EscapeAll(resolved);
  job.resolved_yaml = config::ToYaml(resolved);
  config::AttachSecrets(resolved, real, shown, root.KeysRead());
  job.resolved_json = resolved.dump(2);
  return job;
}

JobConfig LoadJobConfig(const std::filesystem::path& file, const std::vector<std::string>& overrides) {
  return ReadJobConfig(config::Recipe::Load(file, overrides));
}

JobConfig ParseJobConfig(std::string_view text, const std::vector<std::string>& overrides) {
  return ReadJobConfig(config::Recipe::Parse(text, overrides));
}

}  // namespace reins
