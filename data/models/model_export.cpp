#include "data/models/model_export.h"

#include <absl/cleanup/cleanup.h>
#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "base/disk.h"
#include "base/error.h"
#include "base/files.h"
#include "base/safetensors.h"
#include "data/hub/hub_cache.h"
#include "data/models/model_files.h"
#include "data/models/weight_converter.h"
#include "spec/adapters.h"
#include "spec/checkpoint.h"
#include "spec/model_families.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kHead = "lm_head";

// One tensor of an export.
struct Entry {
  std::string name;
  const StoredTensor* source = nullptr;
  std::optional<LowRankUpdate> update;
};

void MakeFolderAtomically(const fs::path& name, const std::function<void(const fs::path&)>& fill) {
  fs::path folder = fs::weakly_canonical(fs::absolute(name));
  if (!folder.has_filename()) folder = folder.parent_path();
  RequireRoomForExport(folder);
  const fs::path unfinished = absl::StrCat(folder.string(), ".", getpid(), ".unfinished");
  std::error_code cause;
  fs::remove_all(unfinished, cause);  // Left by a killed process that had this id.
  const absl::Cleanup discard = [&] { fs::remove_all(unfinished, cause); };
  try {
    if (!fs::create_directories(unfinished, cause)) throw WriteError(unfinished, cause.value());
    fill(unfinished);
    RenameDurably(unfinished, folder);
  } catch (const WriteError& error) {
    throw WriteError(folder, error.cause());  // The file that it names is about to go.
  }
}

WeightType ComputeType(const fs::path& state) {
  const fs::path file = state / kPrecisionFile;
  if (!fs::exists(file)) return WeightType::kFloat32;
  const std::string text = ReadText(file);
  return FindWeightType(std::string(absl::StripAsciiWhitespace(text))).value_or(WeightType::kFloat32);
}

const StoredTensor& Find(const SafetensorsReader& weights, const std::string& name, const fs::path& folder) {
  const auto found = weights.tensors().find(name);
  if (found == weights.tensors().end())
    throw InputError(absl::StrCat("the weights in ", folder.string(), " lack ", name));
  return found->second;
}

bool TrainsAll(const ModelShape& shape, const TrainingSettings& training) {
  return !training.lora && !(shape.vision && training.freeze_vision_tower);
}

class Exporter {
 public:
  Exporter(const Model& model, const Network& network, const TrainingSettings& training, const fs::path& state,
           const ExportOptions& options)
      : model_(model),
        network_(network),
        training_(training),
        options_(options),
        type_(options.type.value_or(options.adapter ? WeightType::kFloat32 : ComputeType(state))),
        trained_folder_(state / checkpoint::kWeights),
        trained_(SafetensorsReader::OpenModel(trained_folder_)),
        config_(Json::parse(network.config)) {}

  void Write(const fs::path& folder) {
    WriteTokenizer(model_, folder);
    if (network_.shape.scalar_head) {
      DescribeAsClassifier(SeparatePadFromEos(*model_.tokenizer, folder));
    } else {
      WriteGenerationConfig(model_, folder);
    }
    if (options_.adapter) {
      WriteAdapter(*training_.lora, folder);
      return;
    }
    if (TrainsAll(network_.shape, training_)) {
      WriteTensors(Trained(""), folder);
    } else {
      WriteMerged(folder);
    }
    for (const char* part : {"", "/text_config", "/vision_config"}) {
      if (!config_.contains(Json::json_pointer(part))) continue;
      // The second is its name before Transformers 4.56.
      for (const char* key : {"dtype", "torch_dtype"})
        config_[Json::json_pointer(part)][key] = FormatOf(type_).torch_name;
    }
    WriteJson(folder / "config.json", config_);
  }

 private:
  void DescribeAsClassifier(std::optional<TokenId> pad) {
    const auto* family = std::ranges::find(kFamilies, config_.at("model_type").get<std::string>(), &Family::model_type);
    REINS_CHECK(family != kFamilies.end());
    config_["architectures"] = {absl::StrCat(family->class_prefix, "ForSequenceClassification")};
    config_.erase("num_labels");  // Transformers counts the labels.
    config_["id2label"] = {{"0", "LABEL_0"}};
    config_["label2id"] = {{"LABEL_0", 0}};
    if (pad) config_["pad_token_id"] = *pad;
  }

  std::vector<Entry> Trained(const std::string& prefix) const {
    std::vector<Entry> entries;
    for (const auto& [name, tensor] : trained_.tensors()) entries.push_back({prefix + name, &tensor});
    return entries;
  }

  fs::path BaseFolder() const {
    const char* what = training_.lora ? "the adapter" : "the model with the frozen vision tower";
    const char* or_else = training_.lora ? ", or export the adapter alone with --adapter" : "";
    const bool in_place = !options_.base && fs::exists(network_.folder);
    if (!in_place && !options_.base && !IsHubName(network_.name)) {
      throw InputError(absl::StrCat(training_.lora ? "the adapter's" : "the frozen vision tower's",
                                    " base model is no longer in ", network_.folder.string(),
                                    "; say where it is with --base", or_else));
    }
    fs::path folder =
        in_place ? network_.folder
                 : ResolveModelFolder(options_.base.value_or(network_.name), ModelFiles::kWithWeights, options_.stop);
    if (!network_.fingerprint.empty() && WeightsFingerprint(folder) != network_.fingerprint) {
      throw InputError(absl::StrCat("the weights in ", folder.string(), " are not those that ", what,
                                    " was trained on; say where they are with --base", or_else));
    }
    return folder;
  }

  // What was not trained comes from the base model, with any adapter added.
  void WriteMerged(const fs::path& folder) {
    const fs::path base_folder = BaseFolder();
    const SafetensorsReader base = SafetensorsReader::OpenModel(base_folder);
    const auto update_of = [&](const std::string& module) -> std::optional<LowRankUpdate> {
      if (!training_.lora || !trained_.tensors().contains(module + kLoraA)) return std::nullopt;
      return LowRankUpdate{&Find(trained_, module + kLoraA, trained_folder_),
                           &Find(trained_, module + kLoraB, trained_folder_),
                           static_cast<float>(training_.lora->alpha / static_cast<double>(training_.lora->rank))};
    };
    const ParameterLayout trained = TrainedLayout(network_.shape, training_);
    std::vector<Entry> entries;
    const ParameterTable table(network_.shape);
    for (const auto& [name, range] : table.by_name) {
      const StoredTensor& source =
          trained.by_name.contains(name) ? Find(trained_, name, trained_folder_) : Find(base, name, base_folder);
      entries.push_back(
          {name, &source, name.ends_with(".weight") ? update_of(name.substr(0, name.rfind('.'))) : std::nullopt});
    }
    // An adapter on the head leaves the embedding as it was, so the two part.
    if (const auto update = update_of(kHead); update && network_.shape.tied_embeddings) {
      entries.push_back({absl::StrCat(kHead, ".weight"), &Find(base, table.embedding_name, base_folder), update});
      config_["tie_word_embeddings"] = false;
      if (network_.shape.vision) config_["text_config"]["tie_word_embeddings"] = false;
    }
    WriteTensors(entries, folder);
  }

  // By their last parts, as PEFT's users write them, unless that would take in a module that is not adapted.
  std::set<std::string> TargetModules() const {
    std::set<std::string> whole;
    std::set<std::string> last_parts;
    for (const auto& [name, tensor] : trained_.tensors()) {
      if (!name.ends_with(kLoraA)) continue;
      const std::string module = name.substr(0, name.rfind(kLoraA));
      whole.insert(module);
      last_parts.insert(module.substr(module.rfind('.') + 1));
    }
    if (network_.shape.vision) return whole;  // The tower and the decoder each have a q_proj.
    const size_t heads = whole.count(kHead);
    return whole.size() - heads == (last_parts.size() - heads) * network_.shape.layers ? last_parts : whole;
  }

  void WriteAdapter(const LoraSettings& lora, const fs::path& folder) const {
    const bool classifier = network_.shape.scalar_head;
    const bool whole_alpha = lora.alpha == std::floor(lora.alpha);
    WriteJson(folder / "adapter_config.json",
              {{"peft_type", "LORA"},
               {"task_type", classifier ? "SEQ_CLS" : "CAUSAL_LM"},
               {"base_model_name_or_path", options_.base.value_or(network_.name)},
               {"r", lora.rank},
               {"lora_alpha", whole_alpha ? Json(std::llround(lora.alpha)) : Json(lora.alpha)},
               {"lora_dropout", lora.dropout},
               {"target_modules", TargetModules()},
               {"modules_to_save", classifier ? Json::array({"score"}) : Json()},
               {"bias", "none"},
               {"inference_mode", true}});
    WriteTensors(Trained("base_model.model."), folder);
    // Not beside the adapter, where Transformers would take it for a whole model's.
    fs::create_directory(folder / "base");
    WriteJson(folder / "base/config.json", config_);
  }

  // Before the work, which would otherwise fill the disk for everyone who shares it.
  void RequireRoom(const std::vector<TensorHeader>& headers, const fs::path& folder) const {
    int64_t needed = 0;
    for (const TensorHeader& header : headers) {
      needed += std::accumulate(header.shape.begin(), header.shape.end(), static_cast<int64_t>(FormatOf(type_).bytes),
                                std::multiplies());
    }
    if (const int64_t free = FreeBytes(folder); needed > free) {
      throw Error(absl::StrCat("cannot write the model in ", folder.parent_path().string(), ": its weights take ",
                               ByteSize(needed), ", and that disk has ", ByteSize(free),
                               " free. Make room there, or export the checkpoint to another disk"));
    }
  }

  void WriteTensors(const std::vector<Entry>& entries, const fs::path& folder) const {
    std::vector<TensorHeader> headers;
    headers.reserve(entries.size());
    for (const Entry& entry : entries) {
      headers.push_back({entry.name, std::string(FormatOf(type_).safetensors_name), entry.source->header.shape});
    }
    RequireRoom(headers, folder);
    WeightConverter converter(type_);
    const TensorBytes bytes = [&](size_t i) {
      if (options_.stop != nullptr && *options_.stop) {
        throw Error("the export was stopped, and has left nothing behind; run it again to start over");
      }
      return converter.Convert(*entries[i].source, entries[i].update);
    };
    if (options_.adapter) {
      WriteSafetensors(folder / "adapter_model.safetensors", headers, bytes);
    } else {
      WriteModelSafetensors(folder, headers, bytes);
    }
  }

  const Model& model_;
  const Network& network_;
  const TrainingSettings& training_;
  const ExportOptions& options_;
  WeightType type_;
  fs::path trained_folder_;
  SafetensorsReader trained_;
  Json config_;
};

}  // namespace

// A rename can replace an empty folder, but not a mount point, and it would strand a shell that works in it.
void RequireRoomForExport(const fs::path& folder) {
  if (!fs::exists(folder)) return;
  if (!fs::is_directory(folder) || !fs::is_empty(folder)) {
    throw InputError(folder.string() + " exists and is not an empty folder; name a new one");
  }
  struct statx status{};
  statx(AT_FDCWD, folder.c_str(), 0, 0, &status);
  if ((status.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0 || fs::equivalent(folder, ".")) {
    throw InputError(folder.string() + " is a mount point or the working directory, so an export cannot take its " +
                     "place; name a new folder inside it");
  }
}

void ExportModel(const JobConfig& job, const Model& model, const fs::path& state, const fs::path& folder,
                 const ExportOptions& options) {
  const bool value = options.role == Role::kValue;
  if (value && !(job.value && model.value)) throw InputError("this job has no value model; leave out --value");
  const Network& network = value ? *model.value : model;
  const TrainingSettings& training = value ? job.value->training : job.policy.training;
  if (network.shape.vision && network.shape.scalar_head) {
    throw InputError("Transformers has no class for a SmolVLM that gives scores, so this one cannot be exported");
  }
  if ((options.adapter && !training.lora) || (options.base && TrainsAll(network.shape, training))) {
    throw InputError(absl::StrCat("this model was trained in full, without LoRA; leave out ",
                                  options.adapter ? "--adapter" : "--base"));
  }
  Exporter exporter(model, network, training, state, options);
  MakeFolderAtomically(folder, [&](const fs::path& unfinished) { exporter.Write(unfinished); });
}

}  // namespace reins
