#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <optional>
#include <string>
#include <vector>

namespace reins {

// Names from users and servers become parts of paths and addresses, so each must pass its check first.
bool IsHubName(const std::string& name);
bool IsCommit(const std::string& commit);
bool IsBlobName(const std::string& etag);
bool IsRepositoryFile(const std::string& file);

// Whether the content has the hash that names its blob: SHA-256 for large files, Git's SHA-1 for the rest. True for a
// name that is neither, as some mirrors use.
bool MatchesBlobName(const std::filesystem::path& file, const std::string& etag);

// The advice for a cache that cannot be written.
inline constexpr const char* kAnotherCache = "set HF_HOME to a folder on another disk";

enum class HubKind : uint8_t { kModel, kDataset };

// One repository's part of the Hugging Face cache, laid out as huggingface_hub does. A data set's begins with
// datasets--.
//
//   models--ORG--NAME/refs/main                 The commit that was newest when last seen.
//   models--ORG--NAME/blobs/ETAG                A file's content; ETAG.incomplete while it arrives.
//   models--ORG--NAME/snapshots/COMMIT/FILE     A link to its blob.
//   models--ORG--NAME/.no_exist/COMMIT/FILE     An empty mark that the commit has no such file.
//   models--ORG--NAME/.reins/COMMIT             The names of all the commit's files. This one is our own.
//   .locks/models--ORG--NAME/ETAG.lock          Held, with flock, by whoever writes that blob.
//
// Marks, lists and refs only save requests, so a cache that is read-only goes without them.
class HubCache {
 public:
  HubCache(const std::filesystem::path& root, HubKind kind, const std::string& name);

  std::optional<std::string> CommitOf(const std::string& revision) const;
  void SetCommit(const std::string& revision, const std::string& commit) const;

  std::optional<std::vector<std::string>> FileNames(const std::string& commit) const;
  void SetFileNames(const std::string& commit, const std::vector<std::string>& files) const;

  std::filesystem::path Snapshot(const std::string& commit) const;
  bool KnownAbsent(const std::string& commit, const std::string& file) const;
  void MarkAbsent(const std::string& commit, const std::string& file) const;

  // How much of that blob is here, whole or in part.
  int64_t BytesHeld(const std::string& etag) const;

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
