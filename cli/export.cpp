#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "base/files.h"
#include "base/logging.h"
#include "cli/command.h"
#include "cli/signals.h"
#include "data/models/model_export.h"
#include "data/models/model_files.h"
#include "spec/checkpoint.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

ExportOptions ReadOptions(const Arguments& arguments) {
  ExportOptions options{.role = arguments.Has("--value") ? Role::kValue : Role::kPolicy,
                        .adapter = arguments.Has("--adapter")};
  if (arguments.Has("--base")) options.base = arguments.Value("--base");
  if (arguments.Has("--dtype")) {
    options.type = FindWeightType(absl::AsciiStrToLower(arguments.Value("--dtype")));
    if (!options.type) {
      throw InputError("--dtype is " + arguments.Value("--dtype") + "; use bfloat16, float16 or float32");
    }
  }
  return options;
}

// Checks all that an export reads. The optimizer's state, two thirds of the bytes, is not among that.
void Verify(const fs::path& folder, const char* role) {
  const Manifest manifest = ReadManifest(folder);
  for (const std::string& prefix :
       {std::string(checkpoint::kConfig), absl::StrCat(kModelDescriptionFolder, "/"),
        absl::StrCat(role, "/", kPrecisionFile), absl::StrCat(role, "/", checkpoint::kWeights, "/")}) {
    VerifyCheckpoint(folder, manifest, prefix);
  }
}

// In a checkpoint_dir, the newest that is whole, as for a resume.
fs::path ChooseCheckpoint(const fs::path& path, const char* role) {
  if (fs::exists(path / checkpoint::kManifest) || fs::exists(path / checkpoint::kPolicy)) {
    Verify(path, role);
    return path;
  }
  std::map<int64_t, fs::path> steps;
  if (fs::is_directory(path)) steps = ListCheckpoints(path);
  if (steps.empty()) {
    throw InputError(path.string() + " holds no checkpoint; name a job's checkpoint_dir, or a step_<N> folder in it");
  }
  for (auto step = steps.rbegin();; ++step) {
    try {
      Verify(step->second, role);
      return step->second;
    } catch (const DamagedCheckpoint& damage) {
      if (std::next(step) == steps.rend()) throw;
      LogWarning(absl::StrCat(damage.what(), ". Trying the checkpoint before it"));
    }
  }
}

int Export(const Arguments& arguments) {
  ExportOptions options = ReadOptions(arguments);
  const fs::path folder = arguments.Value("DIR");
  RequireRoomForExport(folder);
  const char* role = options.role == Role::kValue ? checkpoint::kValue : checkpoint::kPolicy;
  const fs::path source = ChooseCheckpoint(arguments.Value("CHECKPOINT"), role);

  // From here on, dying of Ctrl-C would leave gigabytes behind.
  std::atomic<bool> stop = false;
  options.stop = &stop;
  const StopSignals signals;
  const std::jthread relay = signals.Relay([&] { stop = true; }, [] {});
  ExportModel(ParseJobConfig(ReadText(source / checkpoint::kConfig)),
              ReadModelDescription(source / kModelDescriptionFolder), source / role, folder, options);
  LogInfo(absl::StrCat("Exported ", (source / role).string(), " to ", folder.string()));
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "export",
    .section = Command::kResults,
    .summary = "Write a checkpoint as a Hugging Face model or a PEFT adapter",
    .details = "A run exports its last step by itself, into its log folder. This is for any other step or form.",
    .example = "reins export results/quickstart my-model  # The newest checkpoint\n"
               "reins export results/grpo/step_20 my-adapter --adapter  # LoRA's adapter at step 20",
    .parameters = {{"CHECKPOINT", "A step_<N> folder, or a checkpoint_dir for its newest"},
                   {"DIR", "The folder to make; it may exist if it is empty"},
                   {"--dtype",
                    "bfloat16, float16 or float32 (default: what the job computed in; float32 for an adapter)",
                    Parameter::kOptional, "TYPE"},
                   {"--adapter", "Write LoRA's adapter alone, instead of merging it into the base model",
                    Parameter::kFlag},
                   {"--base", "The folder or hub name of the base model of LoRA or a frozen tower, if it has moved",
                    Parameter::kOptional, "MODEL"},
                   {"--value", "Write PPO's value model instead of the policy", Parameter::kFlag}},
    .run = Export,
});

}  // namespace
}  // namespace reins
