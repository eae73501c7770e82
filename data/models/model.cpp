#include "data/models/model.h"

#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <unistd.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "base/safetensors.h"
#include "data/hub/hub_model.h"
#include "data/images/image_processor.h"
#include "data/models/model_files.h"
#include "spec/adapters.h"
#include "spec/checkpoint.h"
#include "spec/config/env_config.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

void FetchDescription(HubModel& model) {
  // Those who need the config or the tokenizer say so if it is missing: a job may take them from different models.
  for (const char* file : {"config.json", "tokenizer.json"}) model.Fetch(file);
  model.FetchOptional(kGenerationConfigFile);
  for (const char* file : kOptionalTokenizerFiles) model.FetchOptional(file);
  // Only then, so that a text model in an older cache still needs no request.
  const fs::path config = model.folder() / "config.json";
  if (!fs::exists(config) || !ReadJson(config).contains("vision_config")) return;
  for (const char* file : kProcessorFiles) model.FetchOptional(file);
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
  if (const std::optional<std::string> lacking = model.FetchAll(shards)) model.FailLacking(*lacking);
}

void AddEosIds(const Json& config, const fs::path& file, std::set<int64_t>& ids) {
  if (!config.contains("eos_token_id")) return;
  // Iterating a number gives the number, and iterating null gives nothing.
  for (const Json& id : config["eos_token_id"]) {
    if (!id.is_number_integer()) throw InputError(file.string() + ": eos_token_id must be an id or a list of ids");
    ids.insert(id.get<int64_t>());
  }
}

Tokens StopTokenIds(const Model& model, const GenerationConfig& generation) {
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
    AddEosIds(Json::parse(model.config), model.folder / "config.json", ids);
    if (const fs::path& file = model.generation_config_file; fs::exists(file)) AddEosIds(ReadJson(file), file, ids);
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

// Names what people often give in the place of one.
void RequireModelFolder(const ModelConfig& source, const fs::path& folder) {
  const std::string key = source.key + ".model_name";
  const std::string& name = source.model_name;
  if (fs::exists(folder / "config.json")) {
    // A snapshot may lack its safetensors only because they have not been downloaded yet.
    const bool pickled =
        fs::exists(folder / "pytorch_model.bin") || fs::exists(folder / "pytorch_model.bin.index.json");
    if (pickled && fs::is_directory(name)) SafetensorsReader::OpenModel(folder);
    return;
  }
  if (fs::exists(folder / checkpoint::kManifest) || !ListCheckpoints(folder).empty()) {
    throw ConfigError(key, absl::StrCat(name, " is a checkpoint; make a model of it with `reins export ", name,
                                        " DIR`, and name that"));
  }
  throw ConfigError(key, absl::StrCat(name, " ", kNotATransformersModel));
}

Network ReadNetwork(const JobConfig& job, const ModelConfig& source, ModelFiles files) {
  Network network{.name = source.model_name};
  if (!job.bench) {
    network.folder = ResolveModelFolder(source.model_name, files);
    RequireModelFolder(source, network.folder);
  }
  const fs::path file = network.folder / "config.json";
  const Json config = ApplyConfigOverrides(job.bench ? Json::parse(job.bench->model_config) : ReadJson(file), source);
  network.config = config.dump();
  network.shape =
      ParseModelShape(config, job.bench ? "bench.model" : (fs::path(network.name) / "config.json").string());
  return network;
}

Network OpenNetwork(const JobConfig& job, const ModelConfig& source, bool scalar_head, ModelFiles files) {
  Network network = ReadNetwork(job, source, files);
  if (network.shape.scalar_head && !scalar_head) {
    const Json config = Json::parse(network.config);
    throw ConfigError(source.key + ".model_name",
                      absl::StrCat(source.model_name, " is a ", config["architectures"][0].get<std::string>(),
                                   ", which gives scores, not tokens; name a language model, such as the one that it "
                                   "was trained from"));
  }
  if (network.shape.vision && job.algorithm == Algorithm::kRm) {
    throw ConfigError(source.key + ".model_name",
                      "a reward model with a vision tower is not implemented; name a text model");
  }
  network.shape.scalar_head = scalar_head;

  const int64_t length = job.policy.generation.max_model_len;
  if (!job.bench && length > network.shape.max_positions) {
    const std::string whose = &source == &job.policy ? "model" : source.key + " model";
    throw ConfigError(job.Trains() ? "policy.max_total_sequence_length" : "generation.vllm_cfg.max_model_len",
                      absl::StrCat(length, " is more than the ", whose, "'s ", network.shape.max_positions,
                                   " positions; lower it, or raise ", source.key, ".hf_config_overrides.",
                                   network.shape.vision ? "text_config." : "", "max_position_embeddings"));
  }
  return network;
}

// Reading the config refuses only the names that no model has.
void RequireLoraTargets(const Network& network, const TrainedModelConfig& source) {
  if (!source.training.lora) return;
  TrainingSettings everything = source.training;
  everything.lora = LoraSettings{.target_modules = {"*"}};
  std::vector<std::string> modules{"lm_head"};
  for (const auto& [name, range] : TrainedLayout(network.shape, everything).by_name) {
    if (name.ends_with(kLoraA)) modules.push_back(name.substr(0, name.rfind(kLoraA)));
  }
  const bool frozen = network.shape.vision && source.training.freeze_vision_tower;
  for (const std::string& pattern : source.training.lora->target_modules) {
    const LoraSettings one{.target_modules = {pattern}};
    if (std::ranges::any_of(modules, [&](const std::string& module) { return AdaptsModule(one, module); })) continue;
    throw ConfigError(source.key,
                      absl::StrCat("LoRA's target_modules has \"", pattern, "\", which matches no module of ",
                                   network.name, frozen ? " outside its frozen tower" : "", "; leave it out"));
  }
}

fs::path TokenizerFolder(const ModelConfig& source, const Network& network) {
  return source.tokenizer.name == source.model_name
             ? network.folder
             : ResolveModelFolder(source.tokenizer.name, ModelFiles::kWithoutWeights);
}

std::shared_ptr<const ImageProcessor> OpenImageProcessor(const Model& model, const TokenizerConfig& config) {
  if (!model.shape.vision) return nullptr;
  auto processor = std::make_shared<const ImageProcessor>(model.tokenizer_folder, *model.shape.vision, config);
  const TokenId id = model.shape.vision->image_token;
  if (processor->mark().size() < 2 || model.tokenizer->Encode(processor->mark()) != Tokens{id}) {
    throw InputError(absl::StrCat(model.name, " has an image_token_id of ", id, ", but that is not the id of ",
                                  processor->mark(), " in ", config.name, "; use the model's own tokenizer"));
  }
  return processor;
}

bool ReadSameTiles(const VisionShape& one, const std::optional<VisionShape>& other) {
  return other && one.tile == other->tile && one.TokensPerTile() == other->TokensPerTile() &&
         one.image_token == other->image_token;
}

// Opens a network that is fed the policy's ids, and so must read them alike.
Network OpenCompanion(const JobConfig& job, const ModelConfig& source, bool scalar_head, ModelFiles files,
                      const Model& policy) {
  Network network = OpenNetwork(job, source, scalar_head, files);
  const std::string key = source.key + ".model_name";
  if (const fs::path folder = TokenizerFolder(source, network); folder != policy.tokenizer_folder) {
    const Tokenizer own = Tokenizer::Load(folder);
    const auto quoted = [](std::string_view token) {
      return token.empty() ? "unused" : '"' + absl::Utf8SafeCEscape(std::string(token)) + '"';
    };
    // A value model may know further tokens, which it is never shown. A teacher would predict them.
    const TokenId ids = std::max(policy.tokenizer->size(), scalar_head ? 0 : own.size());
    for (TokenId id = 0; id < ids; ++id) {
      if (own.TokenBytes(id) == policy.tokenizer->TokenBytes(id)) continue;
      throw ConfigError(key, absl::StrCat("id ", id, " is ", quoted(own.TokenBytes(id)), " to ", source.tokenizer.name,
                                          " but ", quoted(policy.tokenizer->TokenBytes(id)), " to the policy; name a ",
                                          "model with the same tokenizer"));
    }
  }
  // The policy can draw any id of its output layer, also one past the tokenizer's. A teacher's logits must line up.
  if (scalar_head ? network.shape.vocab < policy.shape.vocab : network.shape.vocab != policy.shape.vocab) {
    throw ConfigError(key, absl::StrCat(network.name, " has a vocab_size of ", network.shape.vocab, ", and the policy ",
                                        policy.shape.vocab, "; name a model with the same"));
  }
  if (const std::optional<VisionShape>& tower = policy.shape.vision;
      tower && !ReadSameTiles(*tower, network.shape.vision)) {
    throw ConfigError(
        key, absl::StrCat("the policy reads images as tiles of ", tower->tile, " pixels and ", tower->TokensPerTile(),
                          " tokens, and ", network.name, " does not; name a model that does"));
  }
  return network;
}

void OpenText(const ModelConfig& source, const std::string& tokenizer_key, Model& model) {
  model.tokenizer_folder = TokenizerFolder(source, model);
  model.tokenizer = Tokenizer::Load(model.tokenizer_folder);
  if (model.tokenizer->size() > model.shape.vocab) {
    throw ConfigError(tokenizer_key, absl::StrCat(source.tokenizer.name, " has ", model.tokenizer->size(),
                                                  " ids, but the model has only ", model.shape.vocab,
                                                  "; use the model's own tokenizer"));
  }
  model.chat_template = ChosenChatTemplate(source.tokenizer);
}

Model OpenRewardModel(const JobConfig& job, const RewardModelEnvConfig& config, ModelFiles files) {
  const ModelConfig& source = config.model;
  Model model{ReadNetwork(job, source, files)};
  if (!model.shape.scalar_head) {
    throw ConfigError(source.key + ".model_name",
                      model.name + " is a language model, which gives no scores; name a ...ForSequenceClassification " +
                          "model with one label, such as the export of an rm job");
  }
  if (config.max_model_len > model.shape.max_positions) {
    throw ConfigError(source.key + ".max_model_len",
                      absl::StrCat(config.max_model_len, " is more than the reward model's ", model.shape.max_positions,
                                   " positions; lower it"));
  }
  OpenText(source, source.key + ".tokenizer.name", model);
  return model;
}

void Fetch(Network& network, const std::atomic<bool>* stop) {
  if (network.folder.empty()) return;
  // This also finds a missing or cut file before any worker loads it.
  network.fingerprint = WeightsFingerprint(ResolveModelFolder(network.name, ModelFiles::kWithWeights, stop));
}

}  // namespace

fs::path ResolveModelFolder(const std::string& name, ModelFiles files, const std::atomic<bool>* stop) {
  std::error_code ignored;
  if (fs::is_directory(name, ignored)) {
    if (access(name.c_str(), R_OK | X_OK) == 0) return fs::absolute(name);
    throw InputError(name + " is a folder that you may not read; ask its owner for access, or name a copy");
  }
  if (absl::EndsWithIgnoreCase(name, ".gguf")) {
    throw InputError(name + " is a GGUF file, which Reins cannot train; name the model that it was made from");
  }
  if (fs::exists(name, ignored)) {
    throw InputError(name + " is a file; name the model's folder, which holds config.json");
  }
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

JobShapes Model::Shapes() const {
  JobShapes shapes{.policy = shape};
  if (value) shapes.value = value->shape;
  if (teacher) shapes.teacher = teacher->shape;
  if (reward) shapes.reward = reward->shape;
  return shapes;
}

Model OpenModel(const JobConfig& job, ModelFiles files) {
  const PolicyConfig& policy = job.policy;
  Model model{OpenNetwork(job, policy, /*scalar_head=*/job.algorithm == Algorithm::kRm, files)};
  if (job.bench) return model;

  RequireLoraTargets(model, policy);
  model.generation_config_file = model.folder / kGenerationConfigFile;
  OpenText(policy, job.Trains() ? "policy.tokenizer.name" : "tokenizer.name", model);
  model.image_processor = OpenImageProcessor(model, policy.tokenizer);
  model.stop_token_ids = StopTokenIds(model, policy.generation);
  if (job.value) model.value = OpenCompanion(job, *job.value, /*scalar_head=*/true, files, model);
  if (job.value) RequireLoraTargets(*model.value, *job.value);
  if (job.teacher) model.teacher = OpenCompanion(job, *job.teacher, /*scalar_head=*/false, files, model);
  if (const auto* reward = FindEnvironment<RewardModelEnvConfig>(job)) {
    model.reward = std::make_shared<Model>(OpenRewardModel(job, *reward, files));
  }
  return model;
}

bool WeightsAreHere(const Model& model) {
  const auto is_here = [](const Network& network) {
    try {
      if (!network.folder.empty()) SafetensorsReader::OpenModel(network.folder);
      return true;
    } catch (const InputError&) {
      return false;
    }
  };
  return is_here(model) && (!model.value || is_here(*model.value)) && (!model.teacher || is_here(*model.teacher)) &&
         (!model.reward || is_here(*model.reward));
}

void FetchWeights(Model& model, const std::atomic<bool>* stop) {
  Fetch(model, stop);
  if (model.value) Fetch(*model.value, stop);
  if (model.teacher) Fetch(*model.teacher, stop);
  if (!model.reward) return;
  const auto reward = std::make_shared<Model>(*model.reward);
  Fetch(*reward, stop);
  model.reward = reward;
}

}  // namespace reins
