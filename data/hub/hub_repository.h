#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <string>

#include "data/hub/http.h"
#include "data/hub/hub_cache.h"
#include "data/hub/hub_settings.h"

namespace reins {

// What is cached must not keep a node with no network waiting.
inline constexpr std::chrono::seconds kPatienceWhenCached{2};

// The advice for a server that has never answered.
inline constexpr const char* kWithoutNetwork =
    "Check the network and https_proxy. If this node has no internet, first run `reins fetch` on one that has, with "
    "the same HF_HOME";

// The token goes to the endpoint alone. A HEAD stops at a redirect that describes the file.
HttpReply FollowRedirects(HttpClient& client, const HubSettings& settings, HttpRequest request);

// Whether a later attempt may fare better.
bool MayPass(const HttpReply& reply);
bool DescribesFile(const HttpReply& reply);
bool SaysNoSuchFile(const HttpReply& reply);

// One revision of a repository on the Hugging Face hub, seen through the cache. A file that is cached costs no request.
// One that is missing, gated or needed while offline throws InputError; other failures throw Error.
class HubRepository {
 public:
  std::filesystem::path folder() const { return cache_.Snapshot(commit_); }

  // Makes sure that the file is in folder(). False if the repository has none or, in offline mode, the cache has none.
  bool Fetch(const std::string& file);
  // The same for several, which returns one that is lacking. It downloads none until it knows that all are there, and
  // that the disk has room for them.
  std::optional<std::string> FetchAll(const std::set<std::string>& files);

  // Throws InputError for something that Fetch did not find, with the reason.
  [[noreturn]] void FailLacking(const std::string& what) const;

 protected:
  // `name` must pass IsHubName. Setting `stop`, which may be null, ends a download with an Error.
  HubRepository(HubSettings settings, HubKind kind, std::string name, const std::atomic<bool>* stop);

  static HttpReply Persist(const std::function<HttpReply()>& ask);

  std::string Url(const std::string& revision, const std::string& file) const;
  HttpReply Follow(HttpRequest request);
  HttpReply Describe(const std::string& revision, const std::string& file);
  void Store(const std::string& file, const HttpReply& description);
  void WarnOfCachedCopy(const HttpReply& reply) const;
  [[noreturn]] void Fail(const HttpReply& reply) const;

  HubSettings settings_;
  std::string name_;
  HubCache cache_;
  std::string commit_;

 private:
  const char* Noun() const;
  std::string PagePath() const;
  std::string BlobOf(const std::string& file, const HttpReply& description) const;
  void RequireRoomFor(const std::map<std::string, HttpReply>& described) const;
  void Download(const std::string& file, const std::string& etag, int64_t size, const std::filesystem::path& partial);
  HttpReply ResumeDownload(const std::string& file, int64_t size, const std::filesystem::path& partial);
  void ThrowIfStopped() const;
  std::string ExplainAccess(const HttpReply& reply) const;
  std::string Explain(const HttpReply& reply) const;

  HubKind kind_;
  const std::atomic<bool>* stop_;
  HttpClient client_;
  bool has_answered_ = false;
};

}  // namespace reins
