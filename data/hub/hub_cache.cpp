#include "data/hub/hub_cache.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <fcntl.h>
#include <openssl/evp.h>
#include <sys/file.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <memory>
#include <vector>

#include "base/descriptor.h"
#include "base/disk.h"
#include "base/error.h"
#include "base/files.h"
#include "base/pulse.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kPartialSuffix = ".incomplete";
constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;

bool IsHex(const std::string& text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == std::string::npos;
}

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// The hub's rule for the name of an owner or a repository.
bool IsNamePart(const std::string& part) {
  constexpr size_t kLongest = 96;
  return !part.empty() && part.size() <= kLongest && IsWordCharacter(part.front()) && IsWordCharacter(part.back()) &&
         !absl::StrContains(part, "--") && !absl::StrContains(part, "..") &&
         std::ranges::all_of(part, [](char c) { return IsWordCharacter(c) || c == '-' || c == '.'; });
}

std::string HexDigest(const EVP_MD* kind, const std::string& prefix, const fs::path& file) {
  const std::unique_ptr<EVP_MD_CTX, decltype(&EVP_MD_CTX_free)> context(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  if (EVP_DigestInit(context.get(), kind) != 1) throw Error("OpenSSL cannot compute checksums");
  EVP_DigestUpdate(context.get(), prefix.data(), prefix.size());
  std::ifstream stream(file, std::ios::binary);
  std::vector<char> chunk(size_t{1} << 20U);
  while (stream.read(chunk.data(), std::ssize(chunk)).gcount() > 0) {
    EVP_DigestUpdate(context.get(), chunk.data(), stream.gcount());
    Pulse();
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  EVP_DigestFinal(context.get(), digest.data(), &size);
  return absl::BytesToHexString(std::string(digest.begin(), digest.begin() + size));
}

void WriteIfPossible(const fs::path& file, const std::string& content) {
  std::error_code ignored;
  fs::create_directories(file.parent_path(), ignored);
  if (access(file.parent_path().c_str(), W_OK) != 0) return;
  try {
    WriteFileDurably(file, content);
  } catch (const WriteError& error) {
    throw WriteError(file, error.cause(), kAnotherCache);
  }
}

void MakeFolder(const fs::path& folder) {
  std::error_code cause;
  fs::create_directories(folder, cause);
  if (cause) throw WriteError(folder, cause.value(), kAnotherCache);
}

}  // namespace

bool IsHubName(const std::string& name) {
  const std::vector<std::string> parts = absl::StrSplit(name, '/');
  return parts.size() <= 2 && std::ranges::all_of(parts, IsNamePart);
}

bool IsCommit(const std::string& commit) { return IsHex(commit, kSha1Digits); }

bool IsBlobName(const std::string& etag) { return IsNamePart(etag); }

bool IsRepositoryFile(const std::string& file) {
  const std::vector<std::string> parts = absl::StrSplit(file, '/');
  return std::ranges::none_of(file, [](char c) { return absl::ascii_iscntrl(c) || c == '\\'; }) &&
         std::ranges::none_of(parts, [](const auto& part) { return part.empty() || part == "." || part == ".."; });
}

bool MatchesBlobName(const fs::path& file, const std::string& etag) {
  if (IsHex(etag, kSha256Digits)) return HexDigest(EVP_sha256(), "", file) == etag;
  if (!IsHex(etag, kSha1Digits)) return true;
  const std::string git_header = absl::StrCat("blob ", fs::file_size(file)) + '\0';
  // A mirror that is not a Git server hashes the bare content.
  return HexDigest(EVP_sha1(), git_header, file) == etag || HexDigest(EVP_sha1(), "", file) == etag;
}

HubCache::HubCache(const fs::path& root, HubKind kind, const std::string& name)
    : folder_(root /
              ((kind == HubKind::kModel ? "models--" : "datasets--") + absl::StrReplaceAll(name, {{"/", "--"}}))),
      locks_(root / ".locks" / folder_.filename()) {
  REINS_CHECK(IsHubName(name));
}

std::optional<std::string> HubCache::CommitOf(const std::string& revision) const {
  std::string commit = revision;
  if (!IsCommit(revision)) std::ifstream(folder_ / "refs" / revision) >> commit;
  if (!IsCommit(commit) || !fs::is_directory(Snapshot(commit))) return std::nullopt;
  return commit;
}

void HubCache::SetCommit(const std::string& revision, const std::string& commit) const {
  REINS_CHECK(IsRepositoryFile(revision));
  if (!IsCommit(revision) && CommitOf(revision) != commit) WriteIfPossible(folder_ / "refs" / revision, commit);
}

std::optional<std::vector<std::string>> HubCache::FileNames(const std::string& commit) const {
  const fs::path list = folder_ / ".reins" / commit;
  if (!fs::is_regular_file(list)) return std::nullopt;
  std::vector<std::string> files = absl::StrSplit(ReadFile(list), '\n', absl::SkipEmpty());
  return files;
}

void HubCache::SetFileNames(const std::string& commit, const std::vector<std::string>& files) const {
  REINS_CHECK(IsCommit(commit));
  if (!FileNames(commit)) WriteIfPossible(folder_ / ".reins" / commit, absl::StrJoin(files, "\n"));
}

fs::path HubCache::Snapshot(const std::string& commit) const {
  REINS_CHECK(IsCommit(commit));
  return folder_ / "snapshots" / commit;
}

bool HubCache::KnownAbsent(const std::string& commit, const std::string& file) const {
  return fs::exists(folder_ / ".no_exist" / commit / file);
}

void HubCache::MarkAbsent(const std::string& commit, const std::string& file) const {
  REINS_CHECK(IsCommit(commit) && IsRepositoryFile(file));
  WriteIfPossible(folder_ / ".no_exist" / commit / file, "");
}

int64_t HubCache::BytesHeld(const std::string& etag) const {
  REINS_CHECK(IsBlobName(etag));
  for (const char* suffix : {"", kPartialSuffix}) {
    std::error_code absent;
    const auto size = static_cast<int64_t>(fs::file_size(folder_ / "blobs" / (etag + suffix), absent));
    if (!absent) return size;
  }
  return 0;
}

void HubCache::Add(const std::string& commit, const std::string& file, const std::string& etag,
                   const std::function<void(const fs::path&)>& complete, const std::function<void()>& wait) const {
  REINS_CHECK(IsRepositoryFile(file) && IsBlobName(etag));
  const fs::path blob = folder_ / "blobs" / etag;
  const fs::path link = Snapshot(commit) / file;
  for (const fs::path& folder : {locks_, blob.parent_path(), link.parent_path()}) MakeFolder(folder);

  const fs::path lock_file = locks_ / (etag + ".lock");
  const Descriptor lock(open(lock_file.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664));
  if (!lock.is_open()) throw WriteError(lock_file, errno, kAnotherCache);
  // On a file system with no locks, the checksum still keeps a mixed-up file out.
  while (flock(lock.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) wait();

  if (!fs::exists(blob)) {
    const fs::path partial = blob.string() + kPartialSuffix;
    complete(partial);
    RenameDurably(partial, blob);
  }
  if (fs::exists(link)) return;
  fs::remove(link);  // One whose blob was deleted.
  std::error_code cause;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, cause);
  if (cause) throw WriteError(link, cause.value(), kAnotherCache);
}

}  // namespace reins
