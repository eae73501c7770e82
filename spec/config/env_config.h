#pragma once

// An entry of a recipe's `env`. docs/rewards.md describes the keys.

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "spec/config/job_config.h"

namespace reins {

// math_verify_impl and verifier_type
enum class MathVerifier : uint8_t {
  kHfMathVerify,
  kDapoMathVerify,
  kLastNumber,
  kEnglishMultichoice,
  kMultilingualMultichoice,
};

struct MathEnvConfig {
  MathVerifier verifier = MathVerifier::kHfMathVerify;
};

struct MathMultiRewardEnvConfig {};

struct CodeJaccardEnvConfig {};

enum class VisionReward : uint8_t { kFormat, kExactAlnum, kMathExpr, kGeo3k, kBboxGiou };

// Any entry with reward_functions.
struct VisionEnvConfig {
  struct Function {
    VisionReward name = VisionReward::kFormat;
    double weight = 1;
    double giou_penalty_thres = 10;
    double format_score = 0.1;  // kGeo3k
    std::string think_tag = "think";
    std::string answer_tag = "answer";
  };
  std::vector<Function> reward_functions;
};

// env.sliding_puzzle_game.cfg
struct SlidingPuzzleEnvConfig {
  int64_t size = 5;
  int64_t shuffle_moves = 10;
  int64_t max_moves = 30;
};

struct CodeEnvConfig {
  bool terminate_on_evaluation = false;
  double timeout_seconds = 10;
  int64_t memory_limit_mib = 1024;
  int64_t disk_limit_mib = 64;
  int64_t max_output_bytes = 4096;
  int64_t num_workers = 8;  // Sandboxes that run at once.
  int64_t max_sandboxes = 512;
  std::string python = "python3";                       // interpreter
  MathVerifier verifier = MathVerifier::kHfMathVerify;  // Of final answers.
};

// A job has at most one.
struct RewardModelEnvConfig {
  ModelConfig model;
  int64_t max_model_len = 2048;
};

// What the two kinds of the user's own share.
struct ExternalEnvConfig {
  double timeout_seconds = 60;
  double startup_timeout_seconds = 240;
  // These three take the place of what the program says of itself.
  std::optional<int64_t> concurrency;
  std::optional<std::string> tools;  // A JSON array, as text.
  std::optional<std::vector<std::string>> stop_strings;
};

// Functions that the helper of environments/external/ serves.
struct PythonFunctions {
  std::vector<std::string> names;  // "file.py:function" or "module:function".
  std::vector<double> weights;     // None, or one for each function.
  std::string kwargs = "{}";       // A JSON object, as text.
  std::string interface = "auto";
};

// A pool of the user's processes: `command`, or `python`.
struct CommandEnvConfig : ExternalEnvConfig {
  std::vector<std::string> command;  // With `python`, the interpreter.
  std::optional<PythonFunctions> python;
  std::vector<std::string> variables;  // env_vars, each as NAME=VALUE.
  int64_t num_workers = 8;
};

// The user's gRPC service.
struct ServiceEnvConfig : ExternalEnvConfig {
  std::string address;
  bool tls = false;
  std::optional<std::filesystem::path> ca_file;
  std::optional<std::string> token;
};

struct EnvConfig {
  std::string name;
  std::variant<MathEnvConfig, MathMultiRewardEnvConfig, CodeJaccardEnvConfig, VisionEnvConfig, SlidingPuzzleEnvConfig,
               CodeEnvConfig, RewardModelEnvConfig, CommandEnvConfig, ServiceEnvConfig>
      kind;

  // Whether each of its rows must have a ground truth.
  bool NeedsAnswers() const {
    return std::holds_alternative<MathEnvConfig>(kind) || std::holds_alternative<MathMultiRewardEnvConfig>(kind) ||
           std::holds_alternative<CodeJaccardEnvConfig>(kind) || std::holds_alternative<VisionEnvConfig>(kind);
  }
};

// For `reins grade`, which needs no model or data: the entry of that name; or else those that the recipe's data uses;
// or, if it has no data, those that it defines; or math. Throws InputError.
std::vector<EnvConfig> ReadGradingConfig(const config::Recipe& recipe, const std::optional<std::string>& name);

// The job's environment of that kind, or null.
template <typename Kind>
const Kind* FindEnvironment(const JobConfig& job) {
  for (const auto& [name, environment] : job.environments) {
    if (const Kind* kind = std::get_if<Kind>(&environment->kind)) return kind;
  }
  return nullptr;
}

}  // namespace reins
