#include <absl/strings/str_cat.h>

#include <algorithm>
#include <limits>
#include <string_view>

#include "spec/config/key_table.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr int64_t kLargestId = std::numeric_limits<int32_t>::max();
// Dividing logits by less than this can overflow a float.
constexpr double kColdest = 1e-6;

const GenerationBackend& ChosenBackend(const Setting& generation) {
  std::vector<std::string> names;
  for (const GenerationBackend& backend : GenerationBackends()) names.emplace_back(backend.name);
  return GenerationBackends()[generation["backend"].HasValue() ? generation["backend"].ReadIndex(names, 0) : 0];
}

void ReadPrecision(const Setting& setting, Precision& precision) {
  setting.ReadChoice(
      precision, {{"auto", Precision::kAuto}, {"bfloat16", Precision::kBfloat16}, {"float32", Precision::kFloat32}});
}

std::string ReadModelName(const Setting& name) { return name.ReadInputPath(PathKind::kFolder).value_or("").string(); }

TokenizerConfig ReadTokenizer(const Setting& tokenizer, const std::string& model_name) {
  TokenizerConfig config;
  config.name = tokenizer["name"].HasValue() ? ReadModelName(tokenizer["name"]) : model_name;
  config.chat_template_kwargs = tokenizer["chat_template_kwargs"].ReadJsonObject();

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

// A key with the prefix "val_" follows the one without, unless it is set.
Sampling ReadSampling(const Setting& generation, const std::string& prefix) {
  const auto key = [&](const char* name) {
    return generation[generation[prefix + name].IsSet() ? prefix + name : name];
  };
  double temperature = 1;
  double top_p = 1;
  std::optional<int64_t> top_k;
  key("temperature").Read(temperature, kZeroOrMore);
  if (temperature < kColdest && (prefix.empty() || temperature > 0)) {
    key("temperature").Reject(absl::StrCat("use ", kColdest, " or more; only val_temperature may be 0"));
  }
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
  config.sampling = ReadSampling(generation, "");
  config.validation_sampling = ReadSampling(generation, "val_");
  if (!job.bench) ReadStops(generation, config);
  generation["kv_cache_tokens"].Read(config.kv_cache_tokens, WholeRange{.least = 1, .most = kLargestId});

  const GenerationBackend& backend = ChosenBackend(generation);
  const Setting length = generation[backend.section][backend.length_key];
  config.max_model_len = policy.max_total_sequence_length;
  if (length.HasValue()) length.Read(config.max_model_len, {.least = 2, .most = kCount.most});
  config.max_model_len = std::min(config.max_model_len, policy.max_total_sequence_length);

  const Setting precision_key = generation[backend.section][backend.precision_key];
  Precision precision = Precision::kAuto;
  if (precision_key.HasValue()) ReadPrecision(precision_key, precision);
  if (precision != Precision::kAuto && precision != policy.precision) {
    precision_key.Reject("generation runs on the policy's own weights, so use auto or the same as policy.precision");
  }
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

}  // namespace

bool UsesMegatron(const Setting& policy) {
  bool enabled = false;
  if (policy["megatron_cfg.enabled"].HasValue()) policy["megatron_cfg.enabled"].Read(enabled);
  return enabled;
}

std::vector<KeyPath> IdleSections(const Setting& policy) {
  std::vector<KeyPath> idle;
  const auto add = [&](const Setting& section) { idle.push_back(SplitKey(section.Key())); };
  if (UsesMegatron(policy)) {
    for (const char* section : {"dtensor_cfg", "optimizer", "scheduler"}) add(policy[section]);
  } else {
    add(policy["megatron_cfg"]);
  }
  const std::string_view chosen = ChosenBackend(policy["generation"]).section;
  for (const GenerationBackend& backend : GenerationBackends()) {
    if (backend.section != chosen) add(policy["generation"][backend.section]);
  }
  return idle;
}

void ReadPolicy(const Setting& policy, JobConfig& job) {
  PolicyConfig& config = job.policy;
  if (job.bench) {
    config.max_total_sequence_length = job.bench->workload.prompt_tokens + job.bench->workload.cap;
  } else {
    policy["model_name"].Require("name a model's folder, or a model on the Hugging Face hub");
    config.model_name = ReadModelName(policy["model_name"]);
    config.tokenizer = ReadTokenizer(policy["tokenizer"], config.model_name);
  }
  config.hf_config_overrides = policy["hf_config_overrides"].ReadJsonObject();
  ReadPrecision(policy["precision"], config.precision);
  policy["max_total_sequence_length"].Read(config.max_total_sequence_length, {.least = 2, .most = kCount.most});
  policy["micro_batch_tokens"].Read(config.micro_batch_tokens, kCount);

  const int64_t samples = job.rollout.SamplesPerStep();
  config.train_global_batch_size = samples;
  policy["train_global_batch_size"].Read(config.train_global_batch_size, kCount);
  if (samples % config.train_global_batch_size != 0) {
    policy["train_global_batch_size"].Reject(absl::StrCat(
        "it must divide a step's ", job.rollout.num_prompts_per_step, " x ", job.rollout.num_generations_per_prompt,
        " samples, as policy.train_global_batch_size=", samples, " does"));
  }

  ReadOptimizer(policy, config);
  config.generation = ReadGeneration(policy["generation"], job);
  if (job.bench) CheckRoomForWorkload(policy, config.generation, job.bench->workload);
}

}  // namespace reins::config
