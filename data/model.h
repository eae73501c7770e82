#pragma once

// Finds a job's model, in a folder or on the Hugging Face hub. Failures that the user can fix throw InputError.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "data/text/tokenizer.h"
#include "spec/batch.h"
#include "spec/config/job_config.h"
#include "spec/model_shape.h"

namespace reins {

enum class ModelFiles : uint8_t {
  // The config, tokenizer and chat template, of the hub's newest revision if it can be reached.
  kWithoutWeights,
  // Those and the safetensors, of the revision that the cache already follows. So a job's processes agree on one
  // revision, and need no network once the first has the files.
  kWithWeights,
};

// The folder of that name, or else the hub model's snapshot in the Hugging Face cache, downloading what it lacks.
// Setting `stop` ends a download with an Error; the next call resumes it.
std::filesystem::path ResolveModelFolder(const std::string& name, ModelFiles files,
                                         const std::atomic<bool>* stop = nullptr);

// A benchmark's model has only a shape and a config: its weights are random, and it has no text.
struct Model {
  ModelShape shape;
  std::string config;  // The content of config.json, with policy.hf_config_overrides applied.
  std::filesystem::path folder;
  std::filesystem::path tokenizer_folder;
  std::optional<Tokenizer> tokenizer;
  std::optional<std::string> chat_template;  // The Jinja that the job puts in place of the tokenizer's own.
  // policy.generation.stop_token_ids if set. Otherwise every EOS id of generation_config.json, config.json and the
  // tokenizer, or none with ignore_eos. Sorted.
  Tokens stop_token_ids;
};

// Also checks that the job's lengths and token ids suit the model.
Model OpenModel(const JobConfig& job, ModelFiles files);

// Downloads the weights of a model that was opened without them. Does nothing for a benchmark.
void FetchWeights(const JobConfig& job, const std::atomic<bool>* stop = nullptr);

}  // namespace reins
