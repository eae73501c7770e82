#pragma once

// A recipe in NeMo RL's format, as checked, typed settings. docs/config.md describes the keys.
//
// Paths: an input file or folder that exists is absolute here. One that does not is left as written (it may be a hub
// name), so whoever opens it reports the error. Output folders are always absolute.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "spec/batch.h"
#include "spec/generation.h"
#include "spec/schedule.h"
#include "spec/settings.h"
#include "spec/workload.h"

namespace reins {
namespace config {
class Recipe;
}  // namespace config

enum class Algorithm : uint8_t { kGrpo };

// grpo.adv_estimator.* and grpo.advantage_clip_*
struct AdvantageConfig {
  bool normalize_rewards = true;
  bool use_leave_one_out_baseline = true;
  std::optional<double> clip_low;
  std::optional<double> clip_high;
};

struct EarlyStop {
  std::string metric;  // Without "validation/": "accuracy", "avg_length" or "pass_k".
  double threshold = 0;
};

// grpo.val_* and grpo.stop_at_validation_*. If Wanted(), the config names validation data.
struct ValidationConfig {
  int64_t period = 0;  // 0 never validates by period.
  int64_t start_at = -1;
  bool at_start = false;
  bool at_end = false;
  std::optional<int64_t> max_samples = 256;  // Prompts; null takes them all.
  int64_t batch_size = 256;                  // Prompts.
  int64_t generations_per_prompt = 1;
  std::optional<EarlyStop> stop_at;

  bool Wanted() const { return period > 0 || at_start || at_end; }
};

struct GrpoConfig {
  int64_t num_prompts_per_step = 32;
  int64_t num_generations_per_prompt = 16;
  int64_t max_num_epochs = 1;
  int64_t max_num_steps = 1000000;
  uint64_t seed = 42;
  bool overlong_filtering = false;
  AdvantageConfig advantages;
  ValidationConfig validation;

  int64_t SamplesPerStep() const { return num_prompts_per_step * num_generations_per_prompt; }
};

struct LossConfig {
  PolicyLossSettings settings;
  bool force_on_policy_ratio = false;  // Only with one optimizer step a rollout.
};

enum class ChatTemplateSource : uint8_t {
  kTokenizer,  // The tokenizer's own.
  kNone,       // Contents joined with nothing added.
  kFile,       // `chat_template` is the path of a Jinja file.
  kInline,     // `chat_template` is Jinja.
};

struct TokenizerConfig {
  std::string name;  // A folder or hub name; the model's unless set.
  ChatTemplateSource chat_template_source = ChatTemplateSource::kTokenizer;
  std::string chat_template;
  std::string chat_template_kwargs = "{}";  // A JSON object, as text.
};

struct GenerationConfig {
  int64_t max_new_tokens = 512;
  int64_t max_model_len = 512;  // Limit on prompt and response together; at most max_total_sequence_length.
  Sampling sampling;            // Its temperature is above 0.
  Sampling validation_sampling;
  std::optional<Tokens> stop_token_ids;  // Null: the model's and the tokenizer's EOS ids.
  std::vector<std::string> stop_strings;
  bool ignore_eos = false;  // EOS ids do not stop a response; ids listed in stop_token_ids still do.
  std::optional<int64_t> kv_cache_tokens;
};

struct PolicyConfig {
  std::string model_name;                  // A folder or hub name. Empty only in a benchmark.
  std::string hf_config_overrides = "{}";  // A JSON object, as text. See ApplyConfigOverrides.
  TokenizerConfig tokenizer;
  int64_t train_global_batch_size = 512;  // Divides a step's samples.
  int64_t max_total_sequence_length = 512;
  Precision precision = Precision::kAuto;
  std::optional<int64_t> micro_batch_tokens;
  AdamWSettings optimizer;
  Schedule schedule;  // See RatesAt.
  GenerationConfig generation;
};

enum class DatasetKind : uint8_t { kResponse, kGsm8k, kArithmetic };

// Questions that Reins writes itself.
struct ArithmeticConfig {
  int64_t size = 10000;
  std::string operators = "+-";  // A character each, from "+-*", none twice.
  int64_t min_operand = 0;       // min_operand <= max_operand, both within a billion of 0.
  int64_t max_operand = 99;
};

// An entry of data.train or data.validation, with data.default filled in.
struct DatasetConfig {
  std::string key;  // Names the entry in errors: "data.train" or "data.train.1".
  DatasetKind kind = DatasetKind::kResponse;
  std::filesystem::path data_path;  // Empty only for kArithmetic.
  std::string input_key = "input";  // These two are "question" and "answer" for kGsm8k, unless set.
  std::string output_key = "output";
  bool extract_answer = true;  // kGsm8k only: the answer is what follows "####".
  std::optional<std::filesystem::path> prompt_file;
  std::optional<std::filesystem::path> system_prompt_file;
  double split_validation_size = 0;  // 0 is none, below 1 a fraction, else a whole count. Always 0 in data.validation.
  int64_t repeat = 1;
  uint64_t seed = 42;  // Of the split and of generated questions; grpo.seed unless set.
  ArithmeticConfig arithmetic;
};

struct DataConfig {
  std::vector<DatasetConfig> train;  // Empty only in a benchmark.
  std::vector<DatasetConfig> validation;
  bool shuffle = true;
  int64_t max_input_seq_length = 512;  // A prompt this long or longer is masked. At most generation.max_model_len.
};

enum class MathVerifier : uint8_t { kHfMathVerify, kLastNumber };

struct EnvConfig {
  MathVerifier math_verifier = MathVerifier::kHfMathVerify;  // env.math.math_verify_impl
};

struct LoggerConfig {
  std::filesystem::path log_dir;
  int64_t num_val_samples_to_print = 0;
  double max_sample_log_mib = 16;  // Of each train_data and val_data file; 0 writes none.
};

struct CheckpointingConfig {
  bool enabled = true;  // Write the final model to <log_dir>/exp_NNN/model.
};

struct ClusterConfig {
  DeviceChoice device = DeviceChoice::kAuto;
  int64_t num_nodes = 1;
  int64_t gpus_per_node = 1;
  std::optional<double> memory_limit_gib;
};

// A synthetic job. The other sections already hold its sizes: grpo.max_num_steps is `steps`, and so on.
struct BenchConfig {
  std::string model_config;  // The content of a config.json, as text, whether bench.model is a folder or inline.
  Workload workload;
  int64_t steps = 4;
};

struct JobConfig {
  Algorithm algorithm = Algorithm::kGrpo;
  GrpoConfig grpo;
  LossConfig loss_fn;
  PolicyConfig policy;
  DataConfig data;
  EnvConfig env;
  LoggerConfig logger;
  CheckpointingConfig checkpointing;
  ClusterConfig cluster;
  std::optional<BenchConfig> bench;

  // Keys that the recipe sets and Reins does not need, each once. A whole subtree is named by its root.
  std::vector<std::string> keys_without_effect;

  // The whole config, defaults included, with nothing left to inherit, interpolate or look up. ParseJobConfig reads
  // either.
  std::string resolved_json;
  std::string resolved_yaml;

  bool NeedsReference() const { return loss_fn.settings.kl_penalty != 0; }
};

// Reads a recipe, applies Hydra-style overrides, and checks every key. Opens no model or data. Throws InputError.
JobConfig LoadJobConfig(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Gives the same job from JobConfig::resolved_json or resolved_yaml, in any working directory. Also takes a short
// recipe with no `defaults`, which suits tests.
JobConfig ParseJobConfig(std::string_view text, const std::vector<std::string>& overrides = {});

// The second half of both of those, for a caller that also wants the recipe.
JobConfig ReadJobConfig(const config::Recipe& recipe);

EngineSettings MakeEngineSettings(const JobConfig& config);

// The content of the model's config.json with policy.hf_config_overrides applied. Throws InputError for a field that
// the model does not have.
Json ApplyConfigOverrides(const Json& model_config, const PolicyConfig& policy);

}  // namespace reins
