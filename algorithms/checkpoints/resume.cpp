#include "algorithms/checkpoints/resume.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/checksum.h"
#include "base/files.h"
#include "spec/adapters.h"
#include "spec/checkpoint.h"
#include "spec/config/env_config.h"
#include "spec/config/redaction.h"
#include "spec/config/tree.h"
#include "spec/config/yaml.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kDataSet = "data set";
constexpr const char* kFreezeKey = ".freeze_vision_tower";

std::string Describe(const Network& network, const TrainingSettings& training = {}) {
  const std::optional<LoraSettings>& lora = training.lora;
  nlohmann::json config = nlohmann::json::parse(network.config);  // Which sorts its keys.
  for (const char* key : {"_name_or_path", "transformers_version"}) config.erase(key);
  std::string text = absl::StrCat("weights ", network.fingerprint, ", config ", ChecksumOf(config.dump()));
  if (!lora) return text;
  Checksum modules;
  for (const auto& [name, range] : TrainedLayout(network.shape, training).by_name) modules.Add(name);
  return absl::StrCat(text, ", LoRA of rank ", lora->rank, " and alpha ", lora->alpha, " on ", modules.Hex());
}

const char* NameOf(MathVerifier verifier) {
  switch (verifier) {
    case MathVerifier::kHfMathVerify:
      break;
    case MathVerifier::kDapoMathVerify:
      return "dapo_math_verify";
    case MathVerifier::kLastNumber:
      return "last_number";
    case MathVerifier::kEnglishMultichoice:
      return "english_multichoice";
    case MathVerifier::kMultilingualMultichoice:
      return "multilingual_multichoice";
  }
  return "hf_math_verify";
}

// The user's own is known by its name alone, since its files and address move, and mending it must not cost the run.
std::string DescribeGrader(const EnvConfig& env) {
  if (const auto* math = std::get_if<MathEnvConfig>(&env.kind)) return NameOf(math->verifier);
  if (std::holds_alternative<MathMultiRewardEnvConfig>(env.kind)) return "math_multi_reward";
  std::string text = "env." + env.name;
  if (const auto* code = std::get_if<CodeEnvConfig>(&env.kind)) {
    absl::StrAppend(&text, ", ", NameOf(code->verifier), code->terminate_on_evaluation ? ", ends on evaluation" : "");
  }
  if (const auto* vision = std::get_if<VisionEnvConfig>(&env.kind)) {
    for (const VisionEnvConfig::Function& function : vision->reward_functions) {
      absl::StrAppend(&text, ", function ", static_cast<int>(function.name), " times ", function.weight);
    }
  }
  return text;
}

std::string DescribeReward(const JobConfig& config) {
  std::string text;
  for (const auto& [name, env] : config.environments) {
    absl::StrAppend(&text, text.empty() ? "" : "; ", DescribeGrader(*env));
  }
  if (const auto& weights = config.advantages.reward_weights; !weights.empty()) {
    absl::StrAppend(&text, ", weights ", absl::StrJoin(weights, " "));
  }
  if (const auto& scaling = config.rollout.reward_scaling) {
    absl::StrAppend(&text, ", scaled from ", scaling->source_min, " ", scaling->source_max, " to ", scaling->target_min,
                    " ", scaling->target_max);
  }
  if (const auto& overlong = config.rollout.overlong_penalty) {
    absl::StrAppend(&text, ", penalty ", overlong->penalty, " over the last ", overlong->buffer_length, " of ",
                    overlong->max_response_length, " tokens");
  }
  if (const auto& factor = config.rollout.stop_properly_penalty_coef) {
    absl::StrAppend(&text, ", times ", *factor, " if cut short");
  }
  return text;
}

// Either may be null, for a key that is not set.
void ListChanges(const Json* before, const Json* after, const config::KeyPath& key, std::string& lines) {
  const auto is_map = [](const Json* node) { return node != nullptr && node->is_object(); };
  const bool same_length_lists = before != nullptr && after != nullptr && before->is_array() && after->is_array() &&
                                 before->size() == after->size() && std::ranges::any_of(*after, &Json::is_structured);
  if (same_length_lists || ((is_map(before) || before == nullptr) && (is_map(after) || after == nullptr))) {
    std::set<std::string> names;
    for (const Json* node : {before, after}) {
      if (node == nullptr) continue;
      for (const auto& item : node->items()) names.insert(item.key());
    }
    for (const std::string& name : names) {
      const auto child = [&](const Json* node) { return node == nullptr ? nullptr : config::Child(*node, name); };
      ListChanges(child(before), child(after), config::Below(key, name), lines);
    }
  } else if (before == nullptr || after == nullptr || *before != *after) {
    // Whole, since two long paths often differ only at their ends.
    const auto show = [](const Json* node) { return node == nullptr ? "(not set)" : node->dump(); };
    absl::StrAppend(&lines, "\n  ", config::JoinKey(key), ": ", show(before), " -> ", show(after));
  }
}

void AnnounceChanges(const fs::path& folder, const JobConfig& job, const ProgressSink& progress) {
  const fs::path file = folder / checkpoint::kConfig;
  const auto parse = [&](const std::string& text) {
    config::SizeBudget budget;
    return config::ParseYaml(text, file, budget);
  };
  const Json saved = parse(ReadText(file));
  const Json before = config::HideSecrets(saved, {}, saved);  // Older checkpoints hold theirs.
  const Json after = parse(job.resolved_yaml);
  std::string lines;
  ListChanges(&before, &after, {}, lines);
  if (!lines.empty()) progress(absl::StrCat("The config has changed since ", folder.string(), ":", lines));
}

// What only one of them has follows from the algorithm, which both have.
std::vector<std::string> Differences(const JobIdentity& saved, const JobIdentity& current) {
  std::vector<std::string> names;
  for (const auto& [name, value] : current) {
    if (saved.contains(name) && saved.at(name) != value) names.push_back(name);
  }
  return names;
}

ResumePoint Accept(const CheckpointDir& dir, const fs::path& folder, const Manifest& manifest, const JobConfig& config,
                   const JobIdentity& identity, const ProgressSink& progress) {
  ResumePoint point{.folder = folder,
                    .info = ReadTrainingInfo(folder),
                    .status = {.step = manifest.step},
                    .has_optimizer = fs::exists(folder / checkpoint::kPolicy / checkpoint::kOptimizer)};
  AnnounceChanges(folder, config, progress);
  const std::vector<std::string> differences = Differences(manifest.identity, identity);
  if (differences.empty()) {
    point.status = dir.ReadStatus(manifest.step);
    return point;
  }

  for (const std::string& key : differences) {
    if (!key.ends_with(kFreezeKey)) continue;
    throw ConfigError(key, absl::StrCat("this was ", manifest.identity.at(key), " for ", folder.string(),
                                        ", and a resume cannot change which weights are trained. Set it back, or ",
                                        "export that checkpoint and start a new job from the export"));
  }
  const std::string problem =
      absl::StrCat(folder.string(), " was trained with another ", absl::StrJoin(differences, " and another "));
  if (!config.checkpointing.allow_changes) {
    throw ConfigError("checkpointing.checkpoint_dir",
                      problem + ". Choose another folder to start afresh, or set checkpointing.allow_changes=true " +
                          "to go on from it all the same");
  }
  const bool other_data = std::ranges::count(differences, kDataSet) > 0;
  if (other_data) point.info.position = {};
  progress(absl::StrCat(problem, ", which checkpointing.allow_changes allows",
                        other_data ? ". The data starts from its beginning" : ""));
  return point;
}

Manifest OpenWhole(const fs::path& folder, int64_t step) {
  Manifest manifest = ReadManifest(folder);
  if (manifest.step != step) throw DamagedCheckpoint(absl::StrCat(folder.string(), " holds step ", manifest.step));
  VerifyCheckpoint(folder, manifest);
  return manifest;
}

}  // namespace

JobIdentity IdentityOf(const PreparedJob& job) {
  const JobConfig& config = job.config;
  const Model& model = job.model;
  JobIdentity identity{{"algorithm", AlgorithmName(config.algorithm)},
                       {"model", Describe(model, config.policy.training)},
                       {"tokenizer", ChecksumOf(ReadFile(model.tokenizer_folder / "tokenizer.json"))},
                       {kDataSet, job.data->TrainFingerprint()}};
  if (config.Generates()) identity["reward"] = DescribeReward(config);
  if (config.value && model.value) identity["value model"] = Describe(*model.value, config.value->training);
  if (model.teacher) identity["teacher"] = Describe(*model.teacher);
  if (model.reward) identity["reward model"] = Describe(*model.reward);
  const auto add_tower = [&](const Network& network, const TrainedModelConfig& section) {
    if (network.shape.vision)
      identity[section.key + kFreezeKey] = section.training.freeze_vision_tower ? "true" : "false";
  };
  add_tower(model, config.policy);
  if (config.value && model.value) add_tower(*model.value, *config.value);
  return identity;
}

std::optional<ResumePoint> FindResumePoint(const CheckpointDir& dir, const JobConfig& config,
                                           const JobIdentity& identity, const ProgressSink& progress) {
  const std::map<int64_t, fs::path> checkpoints = ListCheckpoints(dir.path());
  if (checkpoints.empty()) return std::nullopt;
  std::vector<std::pair<fs::path, std::string>> damaged;
  for (auto entry = checkpoints.rbegin(); entry != checkpoints.rend(); ++entry) {
    const auto& [step, folder] = *entry;
    try {
      ResumePoint point = Accept(dir, folder, OpenWhole(folder, step), config, identity, progress);
      for (const auto& [path, cause] : damaged) {
        progress(absl::StrCat("Passing over the damaged checkpoint ", path.string(), ": ", cause, ". It is kept as ",
                              dir.SetAside(path).string()));
      }
      return point;
    } catch (const DamagedCheckpoint& damage) {
      damaged.emplace_back(folder, damage.what());
    }
  }
  std::string causes;
  for (const auto& [path, cause] : damaged) absl::StrAppend(&causes, "\n  ", cause);
  throw ConfigError("checkpointing.checkpoint_dir",
                    absl::StrCat("every checkpoint in ", dir.path().string(), " is damaged, or is not from Reins. ",
                                 "To start afresh, move them away or choose another folder", causes));
}

}  // namespace reins
