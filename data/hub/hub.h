#pragma once

#include <atomic>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

#include "data/hub/http.h"
#include "data/hub/hub_cache.h"
#include "data/hub/hub_settings.h"

namespace reins {

enum class HubRevision : uint8_t {
  kNewest,  // Or the cached one, if the hub does not answer promptly.
  kCached,  // Or the newest, if none is cached.
};

// One revision of a model on the Hugging Face hub, seen through the cache. A file that is cached costs no request.
// A model that is missing, gated or needed while offline throws InputError; other failures throw Error.
class HubModel {
 public:
  // `name` must pass IsHubName. Setting `stop`, which may be null, ends a download with an Error.
  HubModel(HubSettings settings, std::string name, HubRevision revision, const std::atomic<bool>* stop);

  std::filesystem::path folder() const { return cache_.Snapshot(commit_); }

  // Makes sure that the file is in folder(). False if the model has none or, in offline mode, the cache has none.
  bool Fetch(const std::string& file);

  // For a file that many models lack: a cached model does without it if the hub does not answer promptly.
  void FetchOptional(const std::string& file);

  // Throws InputError for something that Fetch did not find, with the reason.
  [[noreturn]] void FailLacking(const std::string& what) const;

 private:
  std::string Url(const std::string& revision, const std::string& file) const;
  HttpReply Follow(HttpRequest request);
  HttpReply Describe(const std::string& revision, const std::string& file);
  HttpReply DescribeQuickly(const std::string& revision, const std::string& file);
  void FollowNewest();
  bool Reachable();
  void Store(const std::string& file, const HttpReply& description);
  void Download(const std::string& file, const std::string& etag, int64_t size, const std::filesystem::path& partial);
  HttpReply ResumeDownload(const std::string& file, int64_t size, const std::filesystem::path& partial);
  void ThrowIfStopped() const;
  std::string Explain(const HttpReply& reply) const;
  [[noreturn]] void Fail(const HttpReply& reply) const;

  HubSettings settings_;
  std::string name_;
  const std::atomic<bool>* stop_;
  HubCache cache_;
  HttpClient client_;
  std::string commit_;
  std::optional<bool> reachable_;  // Null until it has been tried.
};

}  // namespace reins
