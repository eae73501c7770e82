#include "data/hub/hub_settings.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <cstdlib>
#include <optional>

#include "base/error.h"
#include "base/files.h"
#include "data/hub/http.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// The first of these that is set and not empty.
std::optional<std::string> Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const char* value = std::getenv(name);
    if (value != nullptr && *value != '\0') return value;
  }
  return std::nullopt;
}

fs::path Home() { return Variable({"HOME"}).value_or("."); }

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& otherwise) {
  const std::string value = Variable(names).value_or(otherwise.string());
  return fs::absolute(value.starts_with("~/") ? Home() / value.substr(2) : fs::path(value));
}

bool FlagVariable(std::initializer_list<const char*> names) {
  const std::string value = absl::AsciiStrToUpper(Variable(names).value_or(""));
  return value == "1" || value == "ON" || value == "YES" || value == "TRUE";
}

std::chrono::seconds SecondsVariable(const char* name, std::chrono::seconds otherwise) {
  constexpr int64_t kLongest = 3600;
  int64_t seconds = 0;
  if (!absl::SimpleAtoi(Variable({name}).value_or(""), &seconds) || seconds <= 0) return otherwise;
  return std::chrono::seconds(std::min(seconds, kLongest));
}

void FindToken(const fs::path& file, HubSettings& settings) {
  std::error_code ignored;
  if (const std::optional<std::string> token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"})) {
    settings.token = *token;
  } else if (fs::is_regular_file(file, ignored)) {
    settings.token = ReadText(file);
    settings.token_source = file.string();
  }
  absl::StripAsciiWhitespace(&settings.token);
  if (!std::ranges::all_of(settings.token, absl::ascii_isgraph)) {
    throw InputError(settings.token_source +
                     " is not an access token: it has spaces, line breaks or other special characters in it");
  }
}

}  // namespace

HubSettings HubSettings::FromEnvironment() {
  HubSettings settings;
  settings.endpoint = std::string(absl::StripSuffix(Variable({"HF_ENDPOINT"}).value_or(settings.endpoint), "/"));
  if (OriginOf(settings.endpoint).empty()) throw InputError("HF_ENDPOINT must start with https:// or http://");

  const fs::path home = PathVariable({"HF_HOME"}, PathVariable({"XDG_CACHE_HOME"}, Home() / ".cache") / "huggingface");
  settings.cache = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  settings.assets = PathVariable({"HF_ASSETS_CACHE"}, home / "assets");
  if (!FlagVariable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"})) {
    FindToken(PathVariable({"HF_TOKEN_PATH"}, home / "token"), settings);
  }
  settings.offline = FlagVariable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"});
  settings.metadata_patience = SecondsVariable("HF_HUB_ETAG_TIMEOUT", settings.metadata_patience);
  settings.download_patience = SecondsVariable("HF_HUB_DOWNLOAD_TIMEOUT", settings.download_patience);
  return settings;
}

}  // namespace reins
