#pragma once

// A checkpoint on disk, and how to open one. docs/reference/checkpoint-format.md describes the format.

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "base/error.h"

namespace reins {

// What a checkpoint's folder holds.
namespace checkpoint {

inline constexpr int64_t kFormatVersion = 1;

inline constexpr const char* kManifest = "manifest.json";
inline constexpr const char* kTrainingInfo = "training_info.json";
inline constexpr const char* kConfig = "config.yaml";
// These two are laid out as Engine::SaveState says. Only PPO has the second.
inline constexpr const char* kPolicy = "policy";
inline constexpr const char* kValue = "value";
inline constexpr const char* kWeights = "weights";  // Within either.
inline constexpr const char* kOptimizer = "optimizer";
// All else that an export needs is in the folder that SaveModelDescription (data/models/model_export.h) makes.
inline constexpr const char* kConsolidated = "consolidated";  // Within the policy's, with save_consolidated.

}  // namespace checkpoint

struct CheckpointFile {
  std::string path;  // Within the checkpoint.
  uint64_t bytes = 0;
  std::string checksum;
};

struct Manifest {
  int64_t step = 0;
  // What a job must share with this checkpoint to resume from it: "model", "data set" and so on, each to a short text.
  std::map<std::string, std::string> identity;
  std::vector<CheckpointFile> files;  // All but the manifest.
};

// A file is missing, or is not what was written. The message names it.
class DamagedCheckpoint : public InputError {
 public:
  using InputError::InputError;
};

// Reads the manifest alone. Throws DamagedCheckpoint, or InputError for a format newer than this program's.
Manifest ReadManifest(const std::filesystem::path& folder);

// Reads the files whose paths start with `prefix`, several at a time. Throws DamagedCheckpoint.
void VerifyCheckpoint(const std::filesystem::path& folder, const Manifest& manifest, std::string_view prefix = "");

// Lists and checksums the files in `folder`, adds the manifest, and syncs every folder within. Throws Error.
void SealCheckpoint(const std::filesystem::path& folder, Manifest manifest);

// The folders named step_<s> in `checkpoint_dir`, whole or not, by step. Empty if it does not exist.
std::map<int64_t, std::filesystem::path> ListCheckpoints(const std::filesystem::path& checkpoint_dir);

// Tells one model's safetensors from another's, wherever they lie and however they are split into files. It reads a
// few pages of each tensor, so it is quick for any model, and is no proof against damage.
std::string WeightsFingerprint(const std::filesystem::path& model_folder);

}  // namespace reins
