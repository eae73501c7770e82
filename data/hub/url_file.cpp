#include "data/hub/url_file.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>

#include <optional>

#include "base/checksum.h"
#include "base/disk.h"
#include "base/error.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/pulse.h"
#include "data/hub/download_bar.h"
#include "data/hub/hub_repository.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// Empty if the server has no way to tell versions apart.
std::string VersionOf(const HttpReply& reply) {
  for (const char* header : {"x-linked-etag", "etag", "last-modified"}) {
    if (!reply.Header(header).empty()) return reply.Header(header);
  }
  return "";
}

std::string Explain(const HttpReply& reply) {
  return reply.failure.empty() ? absl::StrCat("the server answers with HTTP ", reply.status) : reply.failure;
}

// Those of processes that were ended. No download waits this long for its next bytes.
void RemoveAbandonedCopies(const fs::path& folder) {
  const auto long_ago = fs::file_time_type::clock::now() - std::chrono::hours(2);
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    if (entry.path().extension() == ".unfinished" && entry.last_write_time(ignored) < long_ago)
      fs::remove(entry, ignored);
  }
}

void Download(HttpClient& client, const HubSettings& settings, const std::string& url, const std::string& shown,
              const fs::path& file) {
  std::error_code cause;
  fs::create_directories(file.parent_path(), cause);
  if (cause) throw WriteError(file, cause.value());
  DurableFile copy(file);
  std::optional<DownloadBar> bar;
  int64_t done = 0;
  const auto take = [&](const HttpReply& reply, std::string_view bytes) {
    int64_t size = 0;
    if (!bar) bar.emplace(file.filename(), 0, absl::SimpleAtoi(reply.Header("content-length"), &size) ? size : -1);
    copy.Append(bytes);
    bar->Show(done += std::ssize(bytes));
    Pulse();
  };
  const HttpReply reply =
      FollowRedirects(client, settings, {.url = url, .patience = settings.download_patience, .body = take});
  const std::string failure = absl::StrCat("cannot download ", shown, ": ", Explain(reply));
  if (reply.status == 0) throw Error(absl::StrCat(failure, ". ", kWithoutNetwork));
  if (MayPass(reply)) throw TransientError(failure);
  if (!reply.Succeeded()) throw InputError(failure);
  copy.Commit();
}

}  // namespace

fs::path FetchUrl(const HubSettings& settings, const std::string& url) {
  const std::string address = url.substr(0, url.find_first_of("?#"));
  const std::string name = address.substr(address.rfind('/') + 1);
  const std::string shown =
      absl::StrCat(name, " from ", OriginOf(url));  // The rest may hold a password or a signature.
  if (OriginOf(url).empty() || !IsRepositoryFile(name)) {
    throw InputError("the URL of a data file must be like https://example.com/train.jsonl, with %20 for a space");
  }
  const fs::path folder = settings.assets / "reins" / "urls" / ChecksumOf(url);
  fs::path file = folder / name;
  const fs::path version_file = folder / ".version";
  const bool cached = fs::exists(file);
  if (settings.offline) {
    if (cached) return file;
    throw InputError(absl::StrCat("the cache at ", settings.assets.string(), " has no copy of ", shown,
                                  ". Unset HF_HUB_OFFLINE to download it, or run reins fetch on a node with internet"));
  }

  RemoveAbandonedCopies(folder);
  HttpClient client(nullptr);
  const HttpReply reply = FollowRedirects(
      client, settings, {.url = url, .patience = cached ? kPatienceWhenCached : settings.metadata_patience});
  if (cached && MayPass(reply)) {
    LogWarning(absl::StrCat("using the cached copy of ", shown, " (", Explain(reply), ")"));
    return file;
  }
  const std::string version = DescribesFile(reply) ? VersionOf(reply) : "";
  if (cached && !version.empty() && fs::exists(version_file) && ReadFile(version_file) == version) return file;
  try {
    Download(client, settings, url, shown, file);
    WriteFileDurably(version_file, version);
  } catch (const WriteError& error) {
    throw WriteError(file, error.cause(), kAnotherCache);
  }
  return file;
}

}  // namespace reins
