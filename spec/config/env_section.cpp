#include "spec/config/env_section.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <span>

#include "base/error.h"
#include "spec/config/key_check.h"
#include "spec/config/recipe.h"
#include "spec/config/sections.h"
#include "spec/sliding_board.h"

namespace reins {
namespace config {
namespace {

// Any one of these makes an entry an environment, whatever its name. The first three are the user's own code.
constexpr std::array kDefiningKeys{"command", "python", "address", "reward_functions"};
constexpr std::array kBuiltInNames{"math",         "math_multi_reward", "code",
                                   "code_jaccard", "reward_model",      "sliding_puzzle_game"};

// Empty for a built-in one.
std::string DefiningKey(const Setting& entry) {
  std::string found;
  for (const char* key : kDefiningKeys) {
    if (!entry[key].HasValue()) continue;
    if (!found.empty()) entry[key].Reject(absl::StrCat("the entry also has ", found, "; set one of them to null"));
    found = key;
  }
  return found;
}

std::vector<std::string> NamesWith(const Setting& env, std::span<const char* const> keys) {
  std::vector<std::string> names = env.Names();
  std::erase_if(names, [&](const std::string& name) {
    return std::ranges::none_of(keys, [&](const char* key) { return env.Member(name)[key].HasValue(); });
  });
  return names;
}

MathEnvConfig ReadMath(const Setting& math) {
  MathEnvConfig config;
  math["verifier_type"].ReadChoice(config.verifier,
                                   {{"math", MathVerifier::kHfMathVerify},
                                    {"english_multichoice", MathVerifier::kEnglishMultichoice},
                                    {"multilingual_multichoice", MathVerifier::kMultilingualMultichoice}});
  if (config.verifier != MathVerifier::kHfMathVerify) return config;
  math["math_verify_impl"].ReadChoice(config.verifier, {{"hf_math_verify", MathVerifier::kHfMathVerify},
                                                        {"dapo_math_verify", MathVerifier::kDapoMathVerify},
                                                        {"last_number", MathVerifier::kLastNumber}});
  return config;
}

void RefuseOtherKeys(const Setting& map, const std::vector<std::string>& known) {
  for (const std::string& name : map.Names()) {
    if (std::ranges::count(known, name) > 0) continue;
    map.Member(name).Reject("that is an unknown key; use " + absl::StrJoin(known, ", "));
  }
}

void ReadFunctionSettings(const Setting& kwargs, VisionEnvConfig::Function& function) {
  std::vector<std::string> known;
  const auto take = [&](const char* name) { return kwargs[known.emplace_back(name)]; };
  if (function.name == VisionReward::kGeo3k) {
    take("format_score").Read(function.format_score, kZeroToOne);
  } else {
    take(function.name == VisionReward::kMathExpr ? "tag" : "answer_tag").Read(function.answer_tag);
  }
  if (function.name == VisionReward::kFormat) take("think_tag").Read(function.think_tag);
  if (function.name == VisionReward::kBboxGiou) {
    take("giou_penalty_thres").Read(function.giou_penalty_thres, kAnyNumber);
  }
  RefuseOtherKeys(kwargs, known);
}

VisionEnvConfig::Function ReadRewardFunction(const Setting& item) {
  VisionEnvConfig::Function function;
  RefuseOtherKeys(item, {"name", "weight", "kwargs"});
  item["name"].Require("name a reward function, such as exact_alnum");
  item["name"].ReadChoice(function.name, {{"format", VisionReward::kFormat},
                                          {"exact_alnum", VisionReward::kExactAlnum},
                                          {"math_expr", VisionReward::kMathExpr},
                                          {"geo3k", VisionReward::kGeo3k},
                                          {"bbox_giou", VisionReward::kBboxGiou}});
  item["weight"].Read(function.weight, kZeroOrMore);
  if (item["kwargs"].HasValue()) ReadFunctionSettings(item["kwargs"], function);
  return function;
}

VisionEnvConfig ReadVision(const Setting& functions) {
  VisionEnvConfig config;
  for (const Setting& item : functions.Items()) config.reward_functions.push_back(ReadRewardFunction(item));
  if (std::ranges::none_of(config.reward_functions, [](const auto& function) { return function.weight > 0; })) {
    functions.Reject("give a function with a weight above 0, such as [{name: exact_alnum, weight: 1}]");
  }
  return config;
}

SlidingPuzzleEnvConfig ReadPuzzle(const Setting& settings) {
  SlidingPuzzleEnvConfig config;
  settings["game_config.size"].Read(config.size, {.least = 2, .most = kLargestBoardSide});
  settings["game_config.shuffle_moves"].Read(config.shuffle_moves, {.least = 1, .most = 10'000});
  settings["max_moves"].Read(config.max_moves, kCount);
  return config;
}

CodeEnvConfig ReadCode(const Setting& code) {
  CodeEnvConfig config;
  code["terminate_on_evaluation"].Read(config.terminate_on_evaluation);
  code["timeout_seconds"].Read(config.timeout_seconds, kTimeLimit);
  code["memory_limit_mib"].Read(config.memory_limit_mib, {.least = 64, .most = kCount.most});
  code["disk_limit_mib"].Read(config.disk_limit_mib, kCount);
  code["max_output_bytes"].Read(config.max_output_bytes, {.least = 16, .most = 1 << 20});
  code["num_workers"].Read(config.num_workers, {.least = 1, .most = 1024});
  code["max_sandboxes"].Read(config.max_sandboxes, {.least = 1, .most = 16384});
  if (code["interpreter"].PeekText().value_or("").find('/') == std::string::npos) {
    code["interpreter"].Read(config.python);
  } else {
    config.python = code["interpreter"].ReadInputPath(PathKind::kFile).value_or("");
  }
  config.verifier = ReadMath(code).verifier;
  return config;
}

RewardModelEnvConfig ReadRewardModel(const Setting& entry) {
  RewardModelEnvConfig config{.model = ReadFrozenModel(entry)};
  entry["max_model_len"].Read(config.max_model_len, {.least = 2, .most = kCount.most});
  return config;
}

// Leaving the reward that a recipe defines unused is nearly always a slip, and the job would train on another.
void RequireOwnCodeInUse(const Setting& env, const JobConfig& job) {
  const std::vector<std::string> own = NamesWith(env, std::span(kDefiningKeys).first(3));
  if (own.empty() || std::ranges::any_of(own, [&](const auto& name) { return job.environments.contains(name); }))
    return;
  throw ConfigError(env.Member(own[0]).Key(),
                    absl::StrCat("no data uses it; add ", job.Trains() ? "data.default" : "data", ".env_name=", own[0],
                                 ", or remove it with '~env.", own[0], "'"));
}

}  // namespace

std::vector<std::string> OwnEnvironmentNames(const Setting& env) {
  constexpr size_t kMostNames = 256;
  if (!env.IsMap()) return {};
  std::vector<std::string> names = env.Names();
  if (names.size() > kMostNames) env.Reject(absl::StrCat("a job has at most ", kMostNames, " environments"));
  const auto defines = [](const std::string& key) {
    return std::ranges::any_of(kDefiningKeys, [&](const char* right) { return IsSlipFor(key, right); });
  };
  std::erase_if(names, [&](const std::string& name) {
    const Setting entry = env.Member(name);
    return name.empty() || name.find('.') != std::string::npos || !entry.IsMap() ||
           std::ranges::none_of(entry.Names(), defines);
  });
  return names;
}

EnvConfig ReadEnvironment(const Setting& env, const std::string& name, const std::string& named_by) {
  const Setting entry = env.Member(name);
  const std::string key = DefiningKey(entry);
  if (key == "command" || key == "python") return {name, ReadCommandEnvironment(entry)};
  if (key == "address") return {name, ReadServiceEnvironment(entry)};
  if (key == "reward_functions") return {name, ReadVision(entry[key])};
  if (name == "math") return {name, ReadMath(entry)};
  if (name == "math_multi_reward") return {name, MathMultiRewardEnvConfig()};
  if (name == "code") return {name, ReadCode(entry)};
  if (name == "code_jaccard") return {name, CodeJaccardEnvConfig()};
  if (name == "reward_model") return {name, ReadRewardModel(entry)};
  if (name == "sliding_puzzle_game") return {name, ReadPuzzle(entry["cfg"])};

  std::vector<std::string> names = NamesWith(env, kDefiningKeys);
  names.insert(names.end(), kBuiltInNames.begin(), kBuiltInNames.end());
  throw InputError(absl::StrCat(named_by, " is ", Show(name), "; use one of ", absl::StrJoin(names, ", "),
                                ", or define it under env with one of the keys ", absl::StrJoin(kDefiningKeys, ", ")));
}

void ReadEnvironments(const Setting& env, JobConfig& job) {
  for (const std::vector<DatasetConfig>* sets : {&job.data.train, &job.data.validation}) {
    for (const DatasetConfig& set : *sets) {
      auto& environment = job.environments[set.env_name];
      if (environment) continue;
      environment = std::make_shared<EnvConfig>(ReadEnvironment(env, set.env_name, set.key + ".env_name"));
    }
  }
  RequireOwnCodeInUse(env, job);
  if (FindEnvironment<RewardModelEnvConfig>(job)) RequirePolicysPrecision(env["reward_model.precision"], job.policy);
}

}  // namespace config

std::vector<EnvConfig> ReadGradingConfig(const config::Recipe& recipe, const std::optional<std::string>& name) {
  const config::Setting root(recipe);
  const config::Setting env = root["env"];
  config::CheckKeys(recipe, config::ScopeOf(root, config::DefaultJob(config::ChooseAlgorithm(root))), {});
  if (name) return {config::ReadEnvironment(env, *name, "--env")};

  std::vector<EnvConfig> environments;
  if (root["data"].HasValue()) {
    for (const auto& [used, environment] : ReadJobConfig(recipe).environments) environments.push_back(*environment);
    if (environments.empty())
      throw InputError("that job generates nothing, so it has no reward; choose one with --env");
    return environments;
  }
  std::vector<std::string> names = config::NamesWith(env, config::kDefiningKeys);
  if (names.empty()) {
    std::ranges::copy_if(config::kBuiltInNames, std::back_inserter(names),
                         [&](const char* built_in) { return env[built_in].IsSet(); });
  }
  if (names.empty()) names.emplace_back("math");
  environments.reserve(names.size());
  for (const std::string& defined : names) environments.push_back(config::ReadEnvironment(env, defined, "env"));
  return environments;
}

}  // namespace reins
