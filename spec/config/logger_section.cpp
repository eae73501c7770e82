#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>

#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr size_t kMostBlockKib = 64;

using Names = std::initializer_list<const char*>;

// Empty text counts as none, which suits ${oc.env:NAME,}.
bool IsGiven(const Setting& setting) {
  const Json value = setting.ReadAny();
  return !value.is_null() && value != Json("");
}

void CopyLabels(const Setting& block, Names names, Json& options) {
  for (const char* name : names) {
    if (IsGiven(block[name])) options[name] = block[name].ReadLabel();
  }
}

std::string Finish(const Setting& block, const Json& options) {
  std::string text = options.dump();
  if (text.size() > kMostBlockKib << 10U) block.Reject(absl::StrCat("keep it under ", kMostBlockKib, " KiB"));
  return text;
}

// Arguments of wandb.init, which has the last word on their values.
std::string ReadWandb(const Setting& block) {
  Json options = Json::object();
  CopyLabels(block,
             {"project", "name", "entity", "id", "group", "job_type", "notes", "mode", "resume_from", "fork_from"},
             options);
  for (const Setting& tag : block["tags"].Items()) options["tags"].push_back(tag.ReadLabel());
  if (block["resume"].HasValue()) options["resume"] = block["resume"].ReadAny();
  if (block["settings"].HasValue()) options["settings"] = Json::parse(block["settings"].ReadJsonObject());
  return Finish(block, options);
}

std::string ReadMlflow(const Setting& block) {
  Json options = Json::object();
  CopyLabels(block, {"experiment_name", "run_name", "run_id", "artifact_location"}, options);
  if (const Setting uri = block["tracking_uri"]; IsGiven(uri)) {
    std::string text;
    uri.Read(text);
    options["tracking_uri"] = text;
  }
  return Finish(block, options);
}

}  // namespace

LoggerConfig ReadLogger(const Setting& logger) {
  LoggerConfig config;
  config.log_dir = logger["log_dir"].ReadOutputFolder("logs");
  logger["num_val_samples_to_print"].Read(config.num_val_samples_to_print, {.least = 0});
  logger["tensorboard_enabled"].Read(config.tensorboard_enabled);
  logger["max_sample_log_mib"].Read(config.max_sample_log_mib,
                                    {.least = 0, .most = 1e9, .words = " from 0 to a billion"});
  if (logger["wandb_enabled"].IsOn()) config.wandb = ReadWandb(logger["wandb"]);
  if (logger["mlflow_enabled"].IsOn()) config.mlflow = ReadMlflow(logger["mlflow"]);
  return config;
}

}  // namespace reins::config
