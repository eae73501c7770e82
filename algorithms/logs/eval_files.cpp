#include "algorithms/logs/eval_files.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kSamplesFile = "evaluation_data.json";
constexpr const char* kSettingsFile = "config.json";

std::string Dump(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

Json SampleRecord(const Rollout& rollout, size_t index) {
  const Prompt& prompt = rollout.prompts[rollout.batch.samples[index].prompt];
  const Reply& reply = rollout.replies[index];
  const std::optional<std::string>& answer = reply.feedback.extracted_answer;
  return {{"prompt", prompt.text},
          {"response", reply.text},
          {"reward", reply.feedback.reward},
          {"message_log", MessageLog(prompt, reply.messages)},
          {"extra_env_info",
           {{"ground_truth", prompt.row->ground_truth}, {"extracted_answer", answer ? Json(*answer) : Json()}}},
          {"sample_index", index}};
}

Json Settings(const JobConfig& config, double score) {
  Json recipe = Json::parse(config.resolved_json);
  Json settings{{"model_name", config.policy.model_name}, {"dataset_name", recipe["data"]["dataset_name"]}};
  for (const char* key : {"metric", "k_value", "num_tests_per_prompt", "seed"}) settings[key] = recipe["eval"][key];
  for (const char* key : {"temperature", "top_p", "top_k"}) settings[key] = recipe["generation"][key];
  settings["score"] = score;
  return settings;
}

}  // namespace

void PrepareEvalFolder(const fs::path& folder) {
  std::error_code cause;
  fs::create_directories(folder, cause);
  if (cause) {
    throw ConfigError("eval.save_path",
                      "cannot make " + folder.string() + ": " + cause.message() + "; choose another folder");
  }
  // It could be a model's.
  if (fs::exists(folder / kSettingsFile) && !fs::exists(folder / kSamplesFile)) {
    throw ConfigError("eval.save_path", (folder / kSettingsFile).string() +
                                            " is not from an evaluation, and would be replaced; choose another folder");
  }
}

void SaveEvaluation(const JobConfig& config, const Rollout& rollout, double score, const fs::path& folder) {
  DurableFile samples(folder / kSamplesFile);
  for (size_t i = 0; i < rollout.replies.size(); ++i) {
    samples.Append((i == 0 ? "[\n" : ",\n") + Dump(SampleRecord(rollout, i), -1));
  }
  samples.Append("\n]\n");
  samples.Commit();
  WriteFileDurably(folder / kSettingsFile, Dump(Settings(config, score), 2) + "\n");
}

}  // namespace reins
