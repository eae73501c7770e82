#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <string_view>

#include "spec/config/key_table.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr int64_t kLargestId = std::numeric_limits<int32_t>::max();
constexpr WholeRange kLength{.least = 2, .most = kCount.most};
constexpr WholeRange kImageEdge{.least = 1, .most = 4096};
// Dividing logits by less than this can overflow a float.
constexpr double kColdest = 1e-6;

void ReadPrecision(const Setting& setting, Precision& precision) {
  setting.ReadChoice(
      precision, {{"auto", Precision::kAuto}, {"bfloat16", Precision::kBfloat16}, {"float32", Precision::kFloat32}});
}

std::string ReadName(const Setting& name, const std::string& absent) {
  return name.HasValue() ? name.ReadInputPath(PathKind::kFolder).value_or("").string() : absent;
}

std::string ReadRequiredName(const Setting& name) {
  name.Require("name a model's folder, or a model on the Hugging Face hub");
  return ReadName(name, "");
}

TokenizerConfig ReadTokenizer(const Setting& tokenizer, const std::string& model_name) {
  TokenizerConfig config;
  config.name = ReadName(tokenizer["name"], model_name);
  config.chat_template_kwargs = tokenizer["chat_template_kwargs"].ReadJsonObject();
  if (const Setting edge = tokenizer["image.longest_edge"]; edge.HasValue()) {
    edge.Read(config.image_longest_edge, kImageEdge);
  }
  if (const Setting split = tokenizer["image.do_image_splitting"]; split.HasValue())
    split.Read(config.do_image_splitting);

  const Setting chat_template = tokenizer["chat_template"];
  std::optional<std::string> text = "default";
  chat_template.Read(text);
  if (!text) {
    config.chat_template_source = ChatTemplateSource::kNone;
  } else if (text->ends_with(".jinja")) {
    config.chat_template_source = ChatTemplateSource::kFile;
    config.chat_template = chat_template.ReadInputPath(PathKind::kFile).value_or("").string();
  } else if (*text != "default") {
    // Text with no Jinja in it would make every prompt the same.
    if (text->find("{{") == std::string::npos) {
      chat_template.Reject("use default, null, the path of a .jinja file, or a Jinja template");
    }
    config.chat_template_source = ChatTemplateSource::kInline;
    config.chat_template = *text;
  }
  return config;
}

// Ours, or that of the NeMo RL backend which the recipe chooses.
bool ReadFrozenTower(const Setting& model) {
  const std::vector<const char*> keys =
      UsesMegatron(model)
          ? std::vector{"freeze_vision_tower", "megatron_cfg.freeze_config.freeze_vision_model",
                        "megatron_cfg.freeze_vision_model"}
          : std::vector{"freeze_vision_tower", "dtensor_cfg.automodel_kwargs.freeze_config.freeze_vision_tower"};
  std::optional<Setting> first;
  for (const char* key : keys) {
    const Setting setting = model[key];
    if (!setting.HasValue()) continue;
    if (!first) first = setting;
    if (setting.IsOn() != first->IsOn()) setting.Reject("it must agree with " + first->Key());
  }
  return first && first->IsOn();
}

double ReadTemperature(const Setting& setting, double temperature, bool may_be_greedy) {
  setting.Read(temperature, kZeroOrMore);
  if (temperature < kColdest && (!may_be_greedy || temperature > 0)) {
    setting.Reject(absl::StrCat("use ", kColdest, " or more; only val_temperature and an evaluation's may be 0"));
  }
  return temperature;
}

// A key with the prefix "val_" follows the one without, unless it is set.
Sampling ReadSampling(const Setting& generation, const std::string& prefix, bool trains) {
  const auto key = [&](const char* name) {
    return generation[generation[prefix + name].IsSet() ? prefix + name : name];
  };
  const double temperature = ReadTemperature(key("temperature"), trains ? 1 : 0, !trains || !prefix.empty());
  double top_p = 1;
  std::optional<int64_t> top_k;
  key("top_p").Read(top_p, kAboveZeroToOne);
  key("top_k").Read(top_k, WholeRange{.least = -1, .most = kLargestId});
  return {.temperature = static_cast<float>(temperature),
          .top_p = static_cast<float>(top_p),
          .top_k = static_cast<int32_t>(std::max<int64_t>(top_k.value_or(0), 0))};
}

void ReadStops(const Setting& generation, GenerationConfig& config) {
  if (generation["stop_token_ids"].HasValue()) config.stop_token_ids.emplace();
  for (const Setting& item : generation["stop_token_ids"].Items()) {
    int64_t id = 0;
    item.Read(id, {.least = 0, .most = kLargestId});
    if (config.stop_token_ids) config.stop_token_ids->push_back(static_cast<TokenId>(id));
  }
  for (const Setting& item : generation["stop_strings"].Items()) item.Read(config.stop_strings.emplace_back());
  generation["ignore_eos"].Read(config.ignore_eos);
}

GenerationConfig ReadGeneration(const Setting& generation, const JobConfig& job) {
  const PolicyConfig& policy = job.policy;
  GenerationConfig config;
  config.max_new_tokens = job.bench ? job.bench->workload.cap : policy.max_total_sequence_length;
  generation["max_new_tokens"].Read(config.max_new_tokens, kCount);
  config.sampling = ReadSampling(generation, "", job.Trains());
  config.validation_sampling = job.Trains() ? ReadSampling(generation, "val_", true) : config.sampling;
  if (!job.bench) ReadStops(generation, config);
  generation["kv_cache_tokens"].Read(config.kv_cache_tokens, WholeRange{.least = 1, .most = kLargestId});

  const GenerationBackend& backend = ChosenBackend(generation);
  const Setting length = generation[backend.section][backend.length_key];
  config.max_model_len = policy.max_total_sequence_length;
  if (length.HasValue()) length.Read(config.max_model_len, kLength);
  config.max_model_len = std::min(config.max_model_len, policy.max_total_sequence_length);

  RequirePolicysPrecision(generation[backend.section][backend.precision_key], policy);
  return config;
}

void CheckRoomForWorkload(const Setting& policy, const GenerationConfig& generation, const Workload& workload) {
  if (generation.max_new_tokens < workload.cap) {
    policy["generation.max_new_tokens"].Reject("to shorten a benchmark's responses, lower bench.cap");
  }
  if (generation.max_model_len < workload.prompt_tokens + workload.cap) {
    policy["max_total_sequence_length"].Reject(
        absl::StrCat("it and any max_model_len must hold bench.prompt_tokens + bench.cap, which is ",
                     workload.prompt_tokens + workload.cap));
  }
}

// Of a model that is trained on each step's samples.
void ReadBatchSize(const Setting& setting, const RolloutConfig& rollout, int64_t& size) {
  const int64_t samples = rollout.SamplesPerStep();
  setting.Read(size, kCount);
  if (samples % size != 0) {
    setting.Reject(absl::StrCat("it must divide a step's ", rollout.num_prompts_per_step, " x ",
                                rollout.num_generations_per_prompt, " samples, as ", setting.Key(), "=", samples,
                                " does"));
  }
}

}  // namespace

const GenerationBackend& ChosenBackend(const Setting& generation) {
  std::vector<std::string> names;
  for (const GenerationBackend& backend : GenerationBackends()) names.emplace_back(backend.name);
  return GenerationBackends()[generation["backend"].HasValue() ? generation["backend"].ReadIndex(names, 0) : 0];
}

bool UsesMegatron(const Setting& model) { return model["megatron_cfg.enabled"].IsOn(); }

std::vector<KeyPath> IdleSections(const Setting& root, const JobConfig& job) {
  std::vector<KeyPath> idle;
  const auto add = [&](const Setting& section, std::initializer_list<const char*> names) {
    for (const char* name : names) idle.push_back(SplitKey(section[name].Key()));
  };
  for (const char* model : {"policy", "value", "teacher"}) {
    if (UsesMegatron(root[model])) {
      add(root[model], {"dtensor_cfg", "optimizer", "scheduler"});
    } else {
      add(root[model], {"megatron_cfg"});
    }
  }
  add(root["teacher"], {"optimizer", "scheduler", "draft", "dtensor_cfg.lora_cfg", "megatron_cfg.peft",
                        "megatron_cfg.optimizer", "megatron_cfg.scheduler"});
  if (root["ppo.adv_estimator.name"].PeekText() == "raw_reward") add(root, {"value", "value_loss_fn"});
  if (!job.Trains()) add(root, {"checkpointing"});
  if (!root["logger.wandb_enabled"].IsOn()) add(root, {"logger.wandb"});
  if (!root["logger.mlflow_enabled"].IsOn()) add(root, {"logger.mlflow"});
  if (!job.Generates()) {
    add(root, {"policy.generation", "env"});
    return idle;
  }
  const Setting generation = root[job.Trains() ? "policy.generation" : "generation"];
  const std::string_view chosen = ChosenBackend(generation).section;
  for (const GenerationBackend& backend : GenerationBackends()) {
    if (backend.section != chosen) add(generation, {backend.section});
  }
  return idle;
}

void ReadPolicy(const Setting& policy, JobConfig& job) {
  PolicyConfig& config = job.policy;
  if (job.bench) {
    config.max_total_sequence_length = job.bench->workload.prompt_tokens + job.bench->workload.cap;
  } else {
    config.model_name = ReadRequiredName(policy["model_name"]);
    config.tokenizer = ReadTokenizer(policy["tokenizer"], config.model_name);
  }
  config.hf_config_overrides = policy["hf_config_overrides"].ReadJsonObject();
  ReadPrecision(policy["precision"], config.precision);
  policy["max_total_sequence_length"].Read(config.max_total_sequence_length, kLength);
  policy["micro_batch_tokens"].Read(config.micro_batch_tokens, kCount);
  ReadOptimizer(policy, config);
  config.training.lora = ReadLora(policy);
  config.training.freeze_vision_tower = ReadFrozenTower(policy);

  if (!job.Generates()) {
    policy["train_global_batch_size"].Read(config.train_global_batch_size, kCount);
    config.generation.max_model_len = config.max_total_sequence_length;
    auto* megatron = std::get_if<MegatronSchedule>(&config.schedule.shape);
    if (megatron != nullptr && job.algorithm == Algorithm::kDpo) megatron->iters_per_tick = 2;
    return;
  }
  config.train_global_batch_size = job.rollout.SamplesPerStep();
  ReadBatchSize(policy["train_global_batch_size"], job.rollout, config.train_global_batch_size);
  config.generation = ReadGeneration(policy["generation"], job);
  if (job.bench) CheckRoomForWorkload(policy, config.generation, job.bench->workload);
}

void ReadEvaluatedModel(const Setting& root, JobConfig& job) {
  const Setting generation = root["generation"];
  const GenerationBackend& backend = ChosenBackend(generation);
  PolicyConfig& config = job.policy;
  config.key = generation.Key();
  config.model_name = ReadRequiredName(generation["model_name"]);
  config.hf_config_overrides = generation["vllm_kwargs.hf_overrides"].ReadJsonObject();
  config.tokenizer = ReadTokenizer(root["tokenizer"], config.model_name);
  ReadPrecision(generation[backend.section][backend.precision_key], config.precision);
  generation[backend.section][backend.length_key].Read(config.max_total_sequence_length, kLength);
  config.generation = ReadGeneration(generation, job);
}

TrainedModelConfig ReadValueModel(const Setting& value, const JobConfig& job) {
  constexpr double kLearningRate = 1e-5;
  TrainedModelConfig config;
  config.key = value.Key();
  config.model_name = ReadName(value["model_name"], job.policy.model_name);
  const ModelConfig alone{.tokenizer = {.name = config.model_name}};
  const ModelConfig& defaults = config.model_name == job.policy.model_name ? job.policy : alone;
  config.hf_config_overrides = value["hf_config_overrides"].ReadJsonObject(defaults.hf_config_overrides);
  config.tokenizer.name = ReadName(value["tokenizer.name"], defaults.tokenizer.name);
  RequirePolicysPrecision(value["precision"], job.policy);

  config.train_global_batch_size = job.policy.train_global_batch_size;
  ReadBatchSize(value["train_global_batch_size"], job.rollout, config.train_global_batch_size);
  config.schedule.base.learning_rate = kLearningRate;
  ReadOptimizer(value, config);
  config.training.lora = ReadLora(value);
  config.training.freeze_vision_tower = ReadFrozenTower(value);
  return config;
}

void RequirePolicysPrecision(const Setting& setting, const PolicyConfig& policy) {
  Precision precision = Precision::kAuto;
  if (setting.HasValue()) ReadPrecision(setting, precision);
  if (precision != Precision::kAuto && precision != policy.precision) {
    setting.Reject("a job computes in one precision, so use auto or the same as policy.precision");
  }
}

ModelConfig ReadFrozenModel(const Setting& model) {
  ModelConfig config{.key = model.Key(), .model_name = ReadRequiredName(model["model_name"])};
  config.hf_config_overrides = model["hf_config_overrides"].ReadJsonObject();
  config.tokenizer = ReadTokenizer(model["tokenizer"], config.model_name);
  return config;
}

TeacherConfig ReadTeacher(const Setting& teacher, const PolicyConfig& student) {
  TeacherConfig config;
  config.key = teacher.Key();
  config.model_name = ReadRequiredName(teacher["model_name"]);
  config.hf_config_overrides = teacher["hf_config_overrides"].ReadJsonObject();
  config.tokenizer.name = ReadName(teacher["tokenizer.name"], config.model_name);
  RequirePolicysPrecision(teacher["precision"], student);
  const Setting temperature = teacher["generation.temperature"];
  config.temperature = temperature.IsSet() ? ReadTemperature(temperature, 1, /*may_be_greedy=*/false)
                                           : student.generation.sampling.temperature;
  return config;
}

}  // namespace reins::config
