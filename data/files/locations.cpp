#include "data/files/locations.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <span>

#include "base/error.h"
#include "base/logging.h"
#include "data/files/folder_layout.h"
#include "data/hub/hub_dataset.h"
#include "data/hub/url_file.h"
#include "spec/config/file_pattern.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHubPrefix = "hf://datasets/";
constexpr const char* kConvertedBranch = "refs/convert/parquet";

// hf://datasets/OWNER/NAME[@REVISION][/PATH]
struct HubAddress {
  std::string name;
  std::string revision = "main";
  std::string path;
};

HubAddress ParseHubAddress(const std::string& location, const std::string& key) {
  std::string rest = location.starts_with(kHubPrefix) ? location.substr(kHubPrefix.size()) : location;
  if (const size_t at = rest.find(absl::StrCat("@", kConvertedBranch)); at != std::string::npos) {
    rest.replace(at + 1, std::string_view(kConvertedBranch).size(), "~parquet");
  }
  std::vector<std::string> parts = absl::StrSplit(rest, absl::MaxSplits('/', 2));
  parts.resize(3);
  const std::vector<std::string> named = absl::StrSplit(parts[1], absl::MaxSplits('@', 1));
  HubAddress address{.name = parts[0] + "/" + named.front(), .path = parts[2]};
  if (named.size() > 1) address.revision = named.back() == "~parquet" ? kConvertedBranch : named.back();
  if (!IsHubName(address.name) || !IsRepositoryFile(address.revision)) {
    throw ConfigError(key, absl::StrCat(location, " is not of the form hf://datasets/OWNER/NAME[@REVISION][/PATH]"));
  }
  return address;
}

// The hub converts only the first 5 GB of a large set to Parquet, and marks the folders of such a part.
void RefuseAPartUnawares(const fs::path& file, const std::string& location, const DataSource& source) {
  const std::string folder = file.parent_path().filename();
  if (!folder.starts_with("partial-") || absl::StrContains(location, "partial-") || source.split == folder) return;
  throw ConfigError(source.key, absl::StrCat(location, " has ", folder, ", the hub's conversion of only the start of ",
                                             "a split. Name the set's own files; or, to use that part, name ", folder,
                                             " in the path or as the split"));
}

std::vector<std::string> FilesInTree(const FileTree& tree, const DataSource& source) {
  std::vector<std::string> files = ChooseFiles(tree, source);
  constexpr size_t kMostListed = 3;
  const std::span listed = std::span(files).first(std::min(files.size(), kMostListed));
  LogInfo(absl::StrCat("Data of ", tree.name, ": ", absl::StrJoin(listed, ", "),
                       files.size() > kMostListed ? absl::StrCat(" and ", files.size() - kMostListed, " more") : ""));
  return files;
}

std::vector<fs::path> FromFolder(const fs::path& folder, const DataSource& source) {
  FileTree tree{.name = folder, .open = [&](const std::string& file) { return folder / file; }};
  const fs::path top = fs::absolute(folder);
  for (const fs::path& file : FindFiles(top, "**")) tree.files.push_back(file.lexically_relative(top));
  std::vector<fs::path> files;
  for (const std::string& file : FilesInTree(tree, source)) files.push_back(folder / file);
  return files;
}

std::vector<fs::path> FromHub(const std::string& location, const DataSource& source) {
  const HubAddress address = ParseHubAddress(location, source.key);
  HubDataset repository(HubSettings::FromEnvironment(), address.name, address.revision);
  const std::string folder = address.path.empty() || address.path.ends_with('/') ? address.path : address.path + "/";
  FileTree tree{.name = location,
                .open = [&](const std::string& file) { return repository.Open(folder + file); },
                .folders_are_subsets = address.revision == kConvertedBranch && folder.empty()};
  std::vector<std::string> chosen;
  for (const std::string& file : repository.files()) {
    if (file == address.path || (IsPattern(address.path) && MatchesPattern(address.path, file))) chosen.push_back(file);
    if (file.starts_with(folder)) tree.files.push_back(file.substr(folder.size()));
  }
  if (chosen.empty()) {
    if (tree.files.empty()) throw ConfigError(source.key, "the hub has no file at " + location);
    for (const std::string& file : FilesInTree(tree, source)) chosen.push_back(folder + file);
  }
  for (const std::string& file : chosen) RefuseAPartUnawares(file, location, source);
  std::vector<fs::path> files;
  files.reserve(chosen.size());
  for (const std::string& file : chosen) files.push_back(repository.Open(file));
  repository.KeepForOfflineUse();
  return files;
}

bool IsUrl(const std::string& location) { return location.starts_with("http://") || location.starts_with("https://"); }

bool IsOnTheHub(const std::string& location) {
  const std::string name = location.substr(0, location.find('@'));
  std::error_code ignored;
  return location.starts_with("hf://") ||
         (absl::StrContains(name, '/') && IsHubName(name) && !FormatOf(name) && !fs::exists(location, ignored));
}

std::vector<fs::path> FilesAt(const std::string& location, const DataSource& source) {
  if (IsOnTheHub(location)) return FromHub(location, source);
  if (IsUrl(location)) return {FetchUrl(HubSettings::FromEnvironment(), location)};
  std::error_code ignored;
  const bool is_folder = fs::is_directory(location, ignored);
  if (!is_folder && fs::exists(location, ignored)) return {location};
  if (is_folder || IsPattern(location)) {
    std::vector<fs::path> files = is_folder ? FromFolder(location, source) : FindFiles("", location);
    if (files.empty()) throw ConfigError(source.key, "no file matches " + location);
    for (const fs::path& file : files) RefuseAPartUnawares(file, location, source);
    return files;
  }
  throw ConfigError(source.key, absl::StrCat("there is no file ", location, "; name a file, a folder, a pattern, an ",
                                             "http or https URL, or OWNER/NAME on the Hugging Face hub"));
}

}  // namespace

std::vector<DataFile> LocateFiles(const DataSource& source) {
  std::vector<DataFile> files;
  for (const std::string& location : source.locations) {
    for (const fs::path& file : FilesAt(location, source)) {
      const std::optional<FileFormat> format = FormatOf(file) ? FormatOf(file) : source.file_format;
      if (!format) {
        throw InputError(absl::StrCat(
            file.string(), ": data must be JSON Lines, JSON, CSV, Parquet, Arrow or text. ",
            "End its name in .jsonl, .json, .csv, .tsv, .parquet, .arrow or .txt, or set the ", "entry's file_format"));
      }
      files.push_back({file, *format});
    }
  }
  return files;
}

std::vector<fs::path> FetchRemoteFiles(const DataSource& source) {
  std::vector<fs::path> files;
  for (const std::string& location : source.locations) {
    if (IsOnTheHub(location) || IsUrl(location))
      std::ranges::move(FilesAt(location, source), std::back_inserter(files));
  }
  return files;
}

}  // namespace reins
