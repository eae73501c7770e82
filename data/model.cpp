#include "data/model.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/safetensors.h"
#include "data/hub.h"
#include "data/model_files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

void FetchDescription(HubModel& model) {
  // Those who need the config or the tokenizer say so if it is missing: a job may take them from different models.
  for (const char* file : {"config.json", "tokenizer.json"}) model.Fetch(file);
  model.FetchOptional(kGenerationConfigFile);
  for (const char* file : kOptionalTokenizerFiles) model.FetchOptional(file);
}

void FetchSafetensors(HubModel& model) {
  constexpr const char* kIndex = "model.safetensors.index.json";
  const fs::path index_file = model.folder() / kIndex;
  if (!fs::exists(index_file) && model.Fetch("model.safetensors")) return;
  if (!model.Fetch(kIndex)) model.FailLacking("safetensors weights (model.safetensors, or shards with an index)");

  const Json index = ReadJson(index_file);
  if (!index.contains("weight_map")) throw InputError(index_file.string() + " has no weight_map");
  std::set<std::string> shards;
  for (const Json& shard : index["weight_map"]) {
    if (!shard.is_string()) throw InputError(index_file.string() + ": weight_map must map tensors to file names");
    shards.insert(shard.get<std::string>());
  }
  for (const std::string& shard : shards) {
    if (!model.Fetch(shard)) model.FailLacking(shard);
  }
}

void AddEosIds(const Json& config, const fs::path& file, std::set<int64_t>& ids) {
  if (!config.contains("eos_token_id")) return;
  // Iterating a number gives the number, and iterating null gives nothing.
  for (const Json& id : config["eos_token_id"]) {
    if (!id.is_number_integer()) throw InputError(file.string() + ": eos_token_id must be an id or a list of ids");
    ids.insert(id.get<int64_t>());
  }
}

Tokens StopTokenIds(const Model& model, const Json& config, const GenerationConfig& generation) {
  const auto can_be_drawn = [&](int64_t id) { return id >= 0 && id < model.shape.vocab; };
  std::set<int64_t> ids;
  if (generation.stop_token_ids) {
    for (const TokenId id : *generation.stop_token_ids) {
      if (!can_be_drawn(id)) {
        throw ConfigError("policy.generation.stop_token_ids",
                          absl::StrCat("the model has no id ", id, "; use ids from 0 to ", model.shape.vocab - 1));
      }
      ids.insert(id);
    }
  } else if (!generation.ignore_eos) {
    AddEosIds(config, model.folder / "config.json", ids);
    if (const fs::path file = model.folder / kGenerationConfigFile; fs::exists(file))
      AddEosIds(ReadJson(file), file, ids);
    if (const std::optional<TokenId> eos = model.tokenizer->eos_id()) ids.insert(*eos);
    std::erase_if(ids, std::not_fn(can_be_drawn));
  }
  return {ids.begin(), ids.end()};
}

std::optional<std::string> ChosenChatTemplate(const TokenizerConfig& config) {
  switch (config.chat_template_source) {
    case ChatTemplateSource::kNone:
      return "{% for message in messages %}{{ message['content'] }}{% endfor %}";
    case ChatTemplateSource::kFile:
      return ReadText(config.chat_template);
    case ChatTemplateSource::kInline:
      return config.chat_template;
    case ChatTemplateSource::kTokenizer:
      break;
  }
  return std::nullopt;
}

}  // namespace

fs::path ResolveModelFolder(const std::string& name, ModelFiles files, const std::atomic<bool>* stop) {
  std::error_code ignored;
  if (fs::is_directory(name, ignored)) return fs::absolute(name);
  if (fs::exists(name, ignored))
    throw InputError(name + " is a file; name the model's folder, which holds config.json");
  if (!IsHubName(name)) {
    throw InputError("there is no folder \"" + name + "\", and it is not a hub name such as Qwen/Qwen2.5-1.5B");
  }
  const bool with_weights = files == ModelFiles::kWithWeights;
  HubModel model(HubSettings::FromEnvironment(), name, with_weights ? HubRevision::kCached : HubRevision::kNewest,
                 stop);
  FetchDescription(model);
  if (with_weights) FetchSafetensors(model);
  return model.folder();
}

Model OpenModel(const JobConfig& job, ModelFiles files) {
  const PolicyConfig& policy = job.policy;
  Model model;
  if (!job.bench) model.folder = ResolveModelFolder(policy.model_name, files);
  const fs::path config_file = model.folder / "config.json";
  const Json config =
      ApplyConfigOverrides(job.bench ? Json::parse(job.bench->model_config) : ReadJson(config_file), policy);
  model.config = config.dump();
  model.shape = ParseModelShape(config, job.bench ? "bench.model" : config_file.string());
  if (job.bench) return model;

  if (policy.generation.max_model_len > model.shape.max_positions) {
    throw ConfigError(
        "policy.max_total_sequence_length",
        absl::StrCat(policy.generation.max_model_len, " is more than the model's ", model.shape.max_positions,
                     " positions; lower it, or raise policy.hf_config_overrides.max_position_embeddings"));
  }
  model.tokenizer_folder = policy.tokenizer.name == policy.model_name
                               ? model.folder
                               : ResolveModelFolder(policy.tokenizer.name, ModelFiles::kWithoutWeights);
  model.tokenizer = Tokenizer::Load(model.tokenizer_folder);
  if (model.tokenizer->size() > model.shape.vocab) {
    throw ConfigError("policy.tokenizer.name", absl::StrCat(policy.tokenizer.name, " has ", model.tokenizer->size(),
                                                            " ids, but the model has only ", model.shape.vocab,
                                                            "; use the model's own tokenizer"));
  }
  model.chat_template = ChosenChatTemplate(policy.tokenizer);
  model.stop_token_ids = StopTokenIds(model, config, policy.generation);
  return model;
}

void FetchWeights(const JobConfig& job, const std::atomic<bool>* stop) {
  if (job.bench) return;
  // Opening them finds a missing or cut file before any worker starts.
  SafetensorsReader::OpenModel(ResolveModelFolder(job.policy.model_name, ModelFiles::kWithWeights, stop));
}

}  // namespace reins
