#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <string>

namespace reins {

// Names from users and servers become parts of paths and addresses, so each must pass its check first.
bool IsHubName(const std::string& name);
bool IsCommit(const std::string& commit);
bool IsBlobName(const std::string& etag);
bool IsRepositoryFile(const std::string& file);

// Whether the content has the hash that names its blob: SHA-256 for large files, Git's SHA-1 for the rest. True for a
// name that is neither, as some mirrors use.
bool MatchesBlobName(const std::filesystem::path& file, const std::string& etag);

// One model's part of the Hugging Face cache, laid out as huggingface_hub does:
//
//   models--ORG--NAME/refs/main                 The commit that was newest when last seen.
//   models--ORG--NAME/blobs/ETAG                A file's content; ETAG.incomplete while it arrives.
//   models--ORG--NAME/snapshots/COMMIT/FILE     A link to its blob.
//   models--ORG--NAME/.no_exist/COMMIT/FILE     An empty mark that the commit has no such file.
//   .locks/models--ORG--NAME/ETAG.lock          Held, with flock, by whoever writes that blob.
//
// Marks and the ref only save requests, so a cache that is read-only goes without them.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, const std::string& name);

  std::optional<std::string> MainCommit() const;
  void SetMainCommit(const std::string& commit) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool KnownAbsent(const std::string& commit, const std::string& file) const;
  void MarkAbsent(const std::string& commit, const std::string& file) const;

  // Links a snapshot's file to its blob. If there is no such blob yet, `complete` must finish the partial file that it
  // is given. `wait` is called again and again while another process holds the blob's lock.
  void Add(const std::string& commit, const std::string& file, const std::string& etag,
           const std::function<void(const std::filesystem::path& partial)>& complete,
           const std::function<void()>& wait) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

}  // namespace reins
