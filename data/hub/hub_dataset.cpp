#include "data/hub/hub_dataset.h"

#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "base/pulse.h"

namespace reins {
namespace {

constexpr int kMostPages = 1000;  // Of 1,000 files each.

std::string TextIn(const Json& object, const char* key) {
  return object.contains(key) && object[key].is_string() ? object[key].get<std::string>() : "";
}

// From a header such as: <https://...>; rel="next"
std::string NextPage(const HttpReply& reply) {
  const std::vector<std::string> links = absl::StrSplit(reply.Header("link"), '<');
  const auto next = std::ranges::find_if(links, [](const std::string& link) {
    return absl::StrContains(link, "rel=\"next\"") || absl::StrContains(link, "rel=next");
  });
  return next == links.end() ? "" : next->substr(0, next->find('>'));
}

}  // namespace

HubDataset::HubDataset(HubSettings settings, std::string name, std::string revision)
    : HubRepository(std::move(settings), HubKind::kDataset, std::move(name), nullptr), revision_(std::move(revision)) {
  // Without the list, nothing says that the cached files are all of a split.
  commit_ = cache_.CommitOf(revision_).value_or("");
  const bool cached = !commit_.empty() && cache_.FileNames(commit_);
  if (settings_.offline && !cached) FailLacking("list of the files");
  if (!settings_.offline && !(cached && IsCommit(revision_))) {
    Json about;
    const HttpReply reply =
        Ask(absl::StrCat(settings_.endpoint, "/api/datasets/", name_, "/revision/",
                         absl::StrReplaceAll(EscapeUrlPath(revision_), {{"/", "%2F"}}), "?expand=sha"),
            cached, about);
    if (IsCommit(TextIn(about, "sha"))) {
      commit_ = TextIn(about, "sha");
    } else if (cached) {
      WarnOfCachedCopy(reply);
    } else {
      Fail(reply);
    }
  }
  if (auto names = cache_.FileNames(commit_)) {
    files_ = *std::move(names);
  } else {
    ListFiles();
  }
}

std::filesystem::path HubDataset::Open(const std::string& file) {
  if (!Fetch(file)) FailLacking(file);
  return folder() / file;
}

void HubDataset::KeepForOfflineUse() const {
  cache_.SetFileNames(commit_, files_);
  cache_.SetCommit(revision_, commit_);
}

// `answer` is null unless one came, in JSON.
HttpReply HubDataset::Ask(const std::string& url, bool quickly, Json& answer) {
  std::string body;
  const auto take = [&](const HttpReply& /*reply*/, std::string_view bytes) {
    if (body.append(bytes).size() > kMostJsonBytes) throw Error("the hub's description of " + name_ + " is too long");
  };
  const auto ask = [&] {
    body.clear();
    return Follow({.url = url, .patience = quickly ? kPatienceWhenCached : settings_.metadata_patience, .body = take});
  };
  HttpReply reply = quickly ? ask() : Persist(ask);
  answer = reply.failure.empty() && Json::accept(body) ? ParseJson(body, "the hub's description of " + name_) : Json();
  return reply;
}

void HubDataset::ListFiles() {
  std::string url = absl::StrCat(settings_.endpoint, "/api/datasets/", name_, "/tree/", commit_, "?recursive=true");
  for (int page = 0; !url.empty(); ++page) {
    if (page == kMostPages) throw InputError(name_ + " has too many files to list; download the ones you want");
    Json items;
    const HttpReply reply = Ask(url, /*quickly=*/false, items);
    if (!items.is_array()) Fail(reply);
    for (const Json& item : items) {
      if (TextIn(item, "type") != "file") continue;
      files_.push_back(TextIn(item, "path"));
      if (!IsRepositoryFile(files_.back())) {
        throw InputError(absl::StrCat(name_, " names a file outside its own folder: ", EscapeUrlPath(files_.back())));
      }
    }
    url = NextPage(reply);
    // A mirror passes on the hub's own links.
    const size_t path = url.find("/api/datasets/");
    if (path != std::string::npos) url.replace(0, path, settings_.endpoint);
    Pulse();
  }
  std::ranges::sort(files_);
}

}  // namespace reins
