#include "data/model_export.h"

#include <absl/cleanup/cleanup.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/safetensors.h"
#include "data/model_files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// By content, since a file in the hub cache is a link, and may be read-only.
void CopyIfPresent(const fs::path& from, const char* name, const fs::path& to) {
  if (fs::exists(from / name)) WriteFileDurably(to / name, ReadFile(from / name));
}

void WriteJson(const fs::path& file, const Json& content) { WriteFileDurably(file, content.dump(2) + "\n"); }

std::string TorchDtypeOf(const fs::path& folder) {
  const SafetensorsReader weights = SafetensorsReader::OpenModel(folder);
  for (const auto& [name, tensor] : weights.tensors()) {
    if (tensor.header.dtype == "BF16") return "bfloat16";
    if (tensor.header.dtype == "F16") return "float16";
  }
  return "float32";
}

void WriteConfig(const Model& model, const fs::path& folder) {
  Json config = Json::parse(model.config);
  const std::string dtype = TorchDtypeOf(folder);
  config["dtype"] = dtype;
  config["torch_dtype"] = dtype;  // Its name before Transformers 4.56.
  WriteJson(folder / "config.json", config);
}

void ReplaceChatTemplate(const std::string& source, const fs::path& folder) {
  fs::remove(folder / "chat_template.json");
  WriteFileDurably(folder / "chat_template.jinja", source);
  const fs::path file = folder / "tokenizer_config.json";
  if (!fs::exists(file)) return;
  Json config = ReadJson(file);
  if (config.contains("chat_template")) {
    config.erase("chat_template");
    WriteJson(file, config);
  }
}

}  // namespace

void ExportModel(const Model& model, const fs::path& folder,
                 const std::function<void(const fs::path&)>& write_weights) {
  const fs::path unfinished = folder.string() + ".unfinished";
  std::error_code cause;
  if (!fs::create_directory(unfinished, cause))
    throw Error("cannot make " + unfinished.string() + ": " + cause.message());
  const absl::Cleanup discard = [&] { fs::remove_all(unfinished, cause); };

  write_weights(unfinished);
  WriteConfig(model, unfinished);
  CopyIfPresent(model.folder, kGenerationConfigFile, unfinished);
  for (const char* name : {"tokenizer.json", "vocab.json", "merges.txt", "added_tokens.json"}) {
    CopyIfPresent(model.tokenizer_folder, name, unfinished);
  }
  for (const char* name : kOptionalTokenizerFiles) CopyIfPresent(model.tokenizer_folder, name, unfinished);
  if (model.chat_template) ReplaceChatTemplate(*model.chat_template, unfinished);
  RenameDurably(unfinished, folder);
}

}  // namespace reins
