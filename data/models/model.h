#pragma once

// Finds a job's models, in folders or on the Hugging Face hub. Failures that the user can fix throw InputError.

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>

#include "data/text/tokenizer.h"
#include "spec/batch.h"
#include "spec/config/job_config.h"
#include "spec/model_shape.h"

namespace reins {

class ImageProcessor;  // data/images/image_processor.h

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

// One network of a job. A benchmark's has no name and no folder: its weights are random.
struct Network {
  std::string name;    // As the recipe gives it: a folder or a hub name.
  ModelShape shape;    // With scalar_head set for a value or reward model.
  std::string config;  // The content of config.json, with hf_config_overrides applied, as that of a language model.
  std::filesystem::path folder;
  std::string fingerprint;  // WeightsFingerprint of that folder, once the weights are fetched.
};

// The policy, the text that it reads, and the job's other networks, which read the same ids. A benchmark has no text.
struct Model : Network {
  std::filesystem::path generation_config_file;  // It need not exist.
  std::filesystem::path tokenizer_folder;
  std::optional<Tokenizer> tokenizer;
  std::optional<std::string> chat_template;  // The Jinja that the job puts in place of the tokenizer's own.
  std::shared_ptr<const ImageProcessor> image_processor;  // Null unless the policy has a vision tower.
  // policy.generation.stop_token_ids if set. Otherwise every EOS id of generation_config.json, config.json and the
  // tokenizer, or none with ignore_eos. Sorted.
  Tokens stop_token_ids;

  std::optional<Network> value;    // PPO's.
  std::optional<Network> teacher;  // A distillation's.
  // That of env.reward_model, which has a tokenizer and a chat template of its own.
  std::shared_ptr<const Model> reward;

  JobShapes Shapes() const;
};

// Also checks that the job's lengths and token ids suit each network, and that all agree on what an id means.
Model OpenModel(const JobConfig& job, ModelFiles files);

// Whether FetchWeights would find all that it needs, with no download.
bool WeightsAreHere(const Model& model);

// Downloads the weights of every network of a model that was opened without them. Does nothing for a benchmark.
void FetchWeights(Model& model, const std::atomic<bool>* stop = nullptr);

}  // namespace reins
