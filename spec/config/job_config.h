#pragma once

// A recipe in NeMo RL's format, as checked, typed settings. docs/config.md describes the keys. A key of the
// algorithm's own section (grpo, ppo, sft and so on) is named here without that prefix.
//
// Paths: an input file or folder that exists is absolute here. One that does not is left as written (it may be a hub
// name), so whoever opens it reports the error. Output folders are always absolute.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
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

struct EnvConfig;  // spec/config/env_config.h

enum class Algorithm : uint8_t { kGrpo, kPpo, kSft, kDpo, kRm, kDistillation, kEval };

// Its section in a recipe: "grpo", "ppo", "sft", "dpo", "rm", "distillation" or "eval".
const char* AlgorithmName(Algorithm algorithm);

struct EarlyStop {
  std::string metric;  // Without "validation/": "accuracy", "avg_length" or "pass_k".
  double threshold = 0;
};

// val_* and stop_at_validation_*. If Wanted(), the config names validation data.
struct ValidationConfig {
  int64_t period = 0;  // 0 never validates by period.
  int64_t start_at = -1;
  bool at_start = false;
  bool at_end = false;
  // These two count rows of data: prompts, conversations or pairs. In SFT, DPO and RM, batch_size is
  // val_global_batch_size, and max_samples is val_batches times that, for each named set.
  std::optional<int64_t> max_samples = 256;  // Null takes them all.
  int64_t batch_size = 256;
  int64_t generations_per_prompt = 1;
  std::optional<EarlyStop> stop_at;

  bool Wanted() const { return period > 0 || at_start || at_end; }
};

// What every algorithm has. An evaluation is a job of 0 steps that validates at its start, on all of data.validation,
// with eval.num_tests_per_prompt as generations_per_prompt.
struct LoopConfig {
  int64_t max_num_epochs = 1;
  int64_t max_num_steps = 1000000;  // RM's -1 becomes the largest int32.
  uint64_t seed = 42;
  ValidationConfig validation;
};

// reward_scaling.*
struct RewardScaling {
  double source_min = 0;  // Below source_max.
  double source_max = 1;
  double target_min = 0;
  double target_max = 1;
};

// reward_shaping.*: DAPO's penalty on long responses.
struct OverlongPenalty {
  int64_t max_response_length = 512;
  int64_t buffer_length = 128;  // At least 1.
  double penalty = 1;
};

struct DynamicSampling {
  int64_t prompts_per_batch = 32;  // num_prompts_per_step times batch_multiplier, rounded down; at least 1.
  int64_t max_gen_batches = 10;    // dynamic_sampling_max_gen_batches
};

// async_grpo.* and async_ppo.*
struct AsyncConfig {
  int64_t max_trajectory_age_steps = 1;
  std::optional<int64_t> warmup_generation_lead_steps;  // PPO. At least the age.
  bool in_flight_weight_updates = false;                // Always true if generation is colocated.
  bool recompute_kv_cache_after_weight_updates = false;
};

// Of GRPO, PPO and distillation. What is switched off is unset.
struct RolloutConfig {
  int64_t num_prompts_per_step = 32;
  int64_t num_generations_per_prompt = 16;
  int64_t max_rollout_turns = 1;
  double max_environment_failure_rate = 0.5;  // Of a rollout's samples. Above it, the job stops.
  std::optional<RewardScaling> reward_scaling;
  std::optional<OverlongPenalty> overlong_penalty;  // At most one of this and the next is set.
  std::optional<double> stop_properly_penalty_coef;
  std::optional<DynamicSampling> dynamic_sampling;  // Only with at least 2 generations a prompt.
  bool overlong_filtering = false;
  std::optional<double> seq_logprob_error_threshold;
  std::optional<AsyncConfig> async;

  int64_t SamplesPerStep() const { return num_prompts_per_step * num_generations_per_prompt; }
};

// The first three are GRPO's, and the last two PPO's.
enum class Estimator : uint8_t { kGrpo, kGdpo, kReinforcePlusPlus, kGae, kRawReward };

struct GaeConfig {
  double gamma = 1;
  double lambda_value = 0.95;  // These two are gae_lambda unless set.
  double lambda_policy = 0.95;
  double length_adaptive_alpha = 0;  // Above 0, it takes the place of lambda_policy.
};

// loss_fn.use_kl_in_reward, with the coefficient, estimator and clamps of loss_fn.
struct RewardKl {
  double penalty = 0.01;  // Above 0.
  KlEstimator estimator = KlEstimator::kK3;
  std::optional<double> input_clamp = 20.0;
  std::optional<double> output_clamp = 10.0;
};

// adv_estimator.* and advantage_clip_*
struct AdvantageConfig {
  Estimator estimator = Estimator::kGrpo;
  bool normalize_rewards = true;  // These two: kGrpo and kGdpo.
  bool use_leave_one_out_baseline = true;
  std::vector<double> reward_weights;  // kGdpo: none, or one for each reward part, in the order of their names.
  bool minus_baseline = true;          // kReinforcePlusPlus.
  bool normalize_advantages = true;    // kGae and kRawReward.
  GaeConfig gae;
  std::optional<RewardKl> reward_kl;  // Only with kReinforcePlusPlus and kGae.
  std::optional<double> clip_low;
  std::optional<double> clip_high;
};

struct PpoConfig {
  int64_t ppo_epochs = 4;
  int64_t policy_training_start_step = 0;
};

enum class EvalMetric : uint8_t { kPassAtK, kConsAtK };

struct EvalConfig {
  EvalMetric metric = EvalMetric::kPassAtK;
  int64_t k_value = 1;                             // At most loop.validation.generations_per_prompt.
  std::optional<std::filesystem::path> save_path;  // A folder.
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
  // image.*: each takes the place of the setting in the model's preprocessor_config.json.
  std::optional<int64_t> image_longest_edge;
  std::optional<bool> do_image_splitting;
};

// The parallel sizes that a recipe names. ChooseLayout (spec/config/job_layout.h) turns them into a layout.
struct ParallelConfig {
  std::string tensor_key, context_key, pipeline_key;  // For messages.
  std::optional<int64_t> tensor;
  std::optional<int64_t> context;
  int64_t pipeline = 1;
};

// The section `policy`, `value` or `teacher`.
struct ModelConfig {
  std::string key = "policy";              // Names the section in errors. "generation" in an evaluation.
  std::string model_name;                  // A folder or hub name. Empty only in a benchmark.
  std::string hf_config_overrides = "{}";  // A JSON object, as text. See ApplyConfigOverrides.
  TokenizerConfig tokenizer;
  ParallelConfig parallel;
};

struct TrainedModelConfig : ModelConfig {
  // With rollouts, it divides a step's samples. In SFT it is a step's conversations, and in DPO and RM its pairs.
  int64_t train_global_batch_size = 512;
  TrainingSettings training;  // Its loss is the algorithm's.
  Schedule schedule;          // See RatesAt. Pass it plain ticks: the double pace of Megatron's DPO is allowed for.
};

struct GenerationConfig {
  int64_t max_new_tokens = 512;
  int64_t max_model_len = 512;  // Limit on prompt and response together; at most max_total_sequence_length.
  Sampling sampling;            // Its temperature is above 0, except in an evaluation, where the next is the same.
  Sampling validation_sampling;
  std::optional<Tokens> stop_token_ids;  // Null: the model's and the tokenizer's EOS ids.
  std::vector<std::string> stop_strings;
  bool ignore_eos = false;  // EOS ids do not stop a response; ids listed in stop_token_ids still do.
  std::optional<int64_t> kv_cache_tokens;
  ParallelConfig parallel;  // Of separate generators, and of an evaluation.
};

// An evaluation's top-level `generation` and `tokenizer` come here too.
struct PolicyConfig : TrainedModelConfig {
  int64_t max_total_sequence_length = 512;
  Precision precision = Precision::kAuto;
  std::optional<int64_t> micro_batch_tokens;
  GenerationConfig generation;  // If the job does not generate, only max_model_len is filled.
};

struct TeacherConfig : ModelConfig {
  double temperature = 1;  // teacher.generation.temperature; the policy's unless set.
};

// How a set's rows are laid out, or made. spec/config/dataset_names.cpp says which names and algorithms take each.
enum class DatasetKind : uint8_t {
  kResponse,
  kGsm8k,
  kArithmetic,
  kOpenAi,
  kBinaryPreference,
  kPreference,
  kSlidingPuzzle,
  kNuminaMath,
  kSquad,
  kOpenAssistant,
  kHelpSteer3,
  kClevr,
  kGeometry3k,
  kRefCoco,
  kMmlu,
  kMmluPro,
  kGpqa,
};

struct DataSource;  // spec/config/data_source.h

// Questions that Reins writes itself.
struct ArithmeticConfig {
  int64_t size = 10000;
  std::string operators = "+-";  // A character each, from "+-*", none twice.
  int64_t min_operand = 0;       // min_operand <= max_operand, both within a billion of 0.
  int64_t max_operand = 99;
};

// An entry of data.train or data.validation, with data.default filled in; or of data.val_data_paths; or an
// evaluation's flat `data`, whose problem_key and solution_key are input_key and output_key.
struct DatasetConfig {
  std::string key;                   // Names the entry in errors: "data.train", "data.train.1" or "data".
  std::string set_name = "default";  // DPO and RM validate each name apart. Others come from data.val_data_paths.
  DatasetKind kind = DatasetKind::kResponse;
  std::string env_name = "math";             // A key of JobConfig::environments, if the job generates.
  std::shared_ptr<const DataSource> source;  // Null if Reins makes the rows.
  std::optional<int64_t> max_samples;        // A random sample, taken before any rows are held out.
  std::string input_key = "input";           // A named set has its own defaults for these two.
  std::string output_key = "output";
  bool extract_answer = true;  // kGsm8k only: the answer is what follows "####".

  std::string chat_key = "messages";  // These four: kOpenAi.
  std::optional<std::string> system_key;
  std::optional<std::string> system_prompt;
  std::optional<std::string> tool_key = "tools";

  std::string prompt_key = "prompt";  // These three: kBinaryPreference.
  std::string chosen_key = "chosen";
  std::string rejected_key = "rejected";

  std::optional<std::filesystem::path> prompt_file;
  std::optional<std::filesystem::path> system_prompt_file;
  double split_validation_size = 0;  // 0 is none, below 1 a fraction, else a whole count. Always 0 in data.validation.
  int64_t repeat = 1;
  uint64_t seed = 42;  // Of the split and of generated questions; loop.seed unless set.
  ArithmeticConfig arithmetic;
};

struct DataConfig {
  std::vector<DatasetConfig> train;  // Empty only in a benchmark and an evaluation.
  std::vector<DatasetConfig> validation;
  bool shuffle = true;
  int64_t max_input_seq_length = 512;  // An input this long or longer is masked. At most generation.max_model_len.

  bool add_bos = true;  // These three: SFT, DPO and RM.
  bool add_eos = true;
  bool add_generation_prompt = false;
  bool only_unmask_final = false;  // sft.only_unmask_final
};

struct LoggerConfig {
  std::filesystem::path log_dir;
  int64_t num_val_samples_to_print = 0;
  double max_sample_log_mib = 16;  // Of each train_data and val_data file; 0 writes none.
  bool tensorboard_enabled = false;
  // The blocks logger.wandb and logger.mlflow, each a JSON object as text. Null unless it is enabled.
  std::optional<std::string> wandb;
  std::optional<std::string> mlflow;
};

// checkpointing.metric_name and higher_is_better
struct CheckpointMetric {
  std::string name;         // As written, and as training_info.json has it: "val:validation-default_loss".
  std::string logged_name;  // As metrics.jsonl has it: "validation-default/loss", "validation/accuracy", "train/loss".
  bool from_validation = true;
  bool higher_is_better = true;
};

struct CheckpointingConfig {
  bool enabled = true;                   // False in a benchmark and an evaluation.
  std::filesystem::path checkpoint_dir;  // results/<algorithm> unless set.
  int64_t save_period = 10;              // At least 1.
  std::optional<int64_t> keep_top_k = 3;
  std::optional<CheckpointMetric> metric;
  std::optional<int64_t> must_save_by_seconds;  // Only if enabled.
  std::optional<int64_t> ft_save_period;
  std::optional<int64_t> ft_keep_latest_k;
  bool save_optimizer = true;
  bool save_consolidated = false;  // Each checkpoint also holds a Hugging Face model.
  bool allow_changes = false;      // A resume takes a checkpoint of another model, algorithm, data set or reward.
};

inline constexpr int64_t kMostWorkers = 4096;
inline constexpr int64_t kMostWorkersPerNode = 256;

struct ClusterConfig {
  DeviceChoice device = DeviceChoice::kAuto;
  int64_t num_nodes = 1;
  int64_t gpus_per_node = 1;
  std::optional<double> memory_limit_gib;
  int64_t max_restarts = 3;  // In a row, with no new checkpoint between them. 0 in a benchmark.
  double stall_timeout_seconds = 300;
  // The workers that only generate: the last of num_nodes times gpus_per_node. 0 if generation is colocated.
  int64_t generators = 0;

  int64_t Trainers() const { return (num_nodes * gpus_per_node) - generators; }
};

// A synthetic GRPO job. The other sections already hold its sizes: loop.max_num_steps is `steps`, and so on.
struct BenchConfig {
  std::string model_config;  // The content of a config.json, as text, whether bench.model is a folder or inline.
  Workload workload;
  int64_t steps = 4;
};

struct JobConfig {
  Algorithm algorithm = Algorithm::kGrpo;
  LoopConfig loop;
  RolloutConfig rollout;
  AdvantageConfig advantages;  // GRPO and PPO.
  PpoConfig ppo;
  EvalConfig eval;
  PolicyConfig policy;                      // In RM, the reward model.
  std::optional<TrainedModelConfig> value;  // PPO, unless its estimator is kRawReward, which needs no critic.
  std::optional<TeacherConfig> teacher;     // Distillation.
  DataConfig data;
  // By name: each that an entry of `data` names. Empty unless the job generates.
  std::map<std::string, std::shared_ptr<const EnvConfig>> environments;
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

  bool Trains() const { return algorithm != Algorithm::kEval; }
  bool UsesPairs() const { return algorithm == Algorithm::kDpo || algorithm == Algorithm::kRm; }
  bool Generates() const { return algorithm != Algorithm::kSft && !UsesPairs(); }

  // The rows of data that a step trains on: prompts, conversations or pairs.
  int64_t RowsPerStep() const { return Generates() ? rollout.num_prompts_per_step : policy.train_global_batch_size; }

  // How many times a step trains on each of its samples.
  int64_t EpochsPerStep() const { return algorithm == Algorithm::kPpo ? ppo.ppo_epochs : 1; }

  // Whether the job needs log-probs under the policy's starting weights: DPO, and any KL penalty.
  bool NeedsReference() const;
};

// Reads a recipe, applies Hydra-style overrides, and checks every key. Opens no model or data. Throws InputError.
JobConfig LoadJobConfig(const std::filesystem::path& file, const std::vector<std::string>& overrides = {});

// Gives the same job from JobConfig::resolved_json or resolved_yaml, in any working directory. Also takes a short
// recipe with no `defaults`, which suits tests.
JobConfig ParseJobConfig(std::string_view text, const std::vector<std::string>& overrides = {});

// The second half of both of those, for a caller that also wants the recipe.
JobConfig ReadJobConfig(const config::Recipe& recipe);

// The content of the model's config.json with its hf_config_overrides applied. Throws InputError for a field that the
// model does not have.
Json ApplyConfigOverrides(const Json& model_config, const ModelConfig& model);

}  // namespace reins
