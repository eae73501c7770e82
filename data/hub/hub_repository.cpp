#include "data/hub/hub_repository.h"

#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <fstream>
#include <thread>
#include <utility>

#include "base/disk.h"
#include "base/error.h"
#include "base/logging.h"
#include "base/pulse.h"
#include "data/hub/download_bar.h"
#include "data/models/model_files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;

constexpr int kMostRedirects = 10;
constexpr int64_t kLargestFile = int64_t{1} << 42;  // Above any real one, so that sizes can be summed.
constexpr int kMostAttempts = 4;
constexpr auto kFirstPause = 250ms;  // Doubles with each attempt.

constexpr const char* kTokensPage = "https://huggingface.co/settings/tokens";

constexpr int kPartialContent = 206;
constexpr int kUnauthorized = 401;
constexpr int kForbidden = 403;
constexpr int kNotFound = 404;
constexpr int kRangeNotSatisfiable = 416;
constexpr int kTooManyRequests = 429;
constexpr int kFirstServerError = 500;

// The hub describes a large file in its redirect to the store that holds it.
bool DescribesLinkedFile(const HttpReply& reply) {
  return !reply.redirect.empty() && !reply.Header("x-linked-etag").empty() && !reply.Header("x-linked-size").empty();
}

std::string EtagOf(const HttpReply& reply) {
  const std::string linked = reply.Header("x-linked-etag");
  return absl::StrReplaceAll(absl::StripPrefix(linked.empty() ? reply.Header("etag") : linked, "W/"), {{"\"", ""}});
}

// -1 if the server does not say.
int64_t SizeOf(const HttpReply& reply) {
  int64_t size = 0;
  return absl::SimpleAtoi(reply.Header(DescribesLinkedFile(reply) ? "x-linked-size" : "content-length"), &size) ? size
                                                                                                                : -1;
}

int64_t BytesIn(const fs::path& file) { return fs::exists(file) ? static_cast<int64_t>(fs::file_size(file)) : 0; }

}  // namespace

bool MayPass(const HttpReply& reply) {
  return !reply.failure.empty() || reply.status == kTooManyRequests || reply.status >= kFirstServerError;
}

bool DescribesFile(const HttpReply& reply) {
  return reply.failure.empty() && (reply.Succeeded() || DescribesLinkedFile(reply));
}

bool SaysNoSuchFile(const HttpReply& reply) {
  return reply.status == kNotFound && reply.Header("x-error-code") != "RepoNotFound" &&
         reply.Header("x-error-code") != "RevisionNotFound";
}

HttpReply FollowRedirects(HttpClient& client, const HubSettings& settings, HttpRequest request) {
  std::string commit;
  for (int hop = 0; hop <= kMostRedirects; ++hop) {
    request.bearer_token = OriginOf(request.url) == OriginOf(settings.endpoint) ? settings.token : "";
    HttpReply reply = client.Send(request);
    if (commit.empty()) commit = reply.Header("x-repo-commit");
    if (reply.redirect.empty() || (!request.body && DescribesLinkedFile(reply))) {
      reply.headers["x-repo-commit"] = commit;
      return reply;
    }
    request.url = reply.redirect;
  }
  return {.failure = "too many redirects"};
}

HubRepository::HubRepository(HubSettings settings, HubKind kind, std::string name, const std::atomic<bool>* stop)
    : settings_(std::move(settings)),
      name_(std::move(name)),
      cache_(settings_.cache, kind, name_),
      kind_(kind),
      stop_(stop),
      client_(stop) {}

bool HubRepository::Fetch(const std::string& file) { return !FetchAll({file}); }

std::optional<std::string> HubRepository::FetchAll(const std::set<std::string>& files) {
  std::map<std::string, HttpReply> described;
  for (const std::string& file : files) {
    if (!IsRepositoryFile(file)) {
      throw InputError(absl::StrCat(name_, " names a file outside its own folder: ", EscapeUrlPath(file)));
    }
    if (fs::exists(folder() / file)) continue;
    if (cache_.KnownAbsent(commit_, file) || settings_.offline) return file;
    const HttpReply& description = described[file] = Describe(commit_, file);
    if (SaysNoSuchFile(description)) {
      cache_.MarkAbsent(commit_, file);
      return file;
    }
    if (!DescribesFile(description)) Fail(description);
    Pulse();
  }
  if (!described.empty()) RequireRoomFor(described);
  for (const auto& [file, description] : described) Store(file, description);
  return std::nullopt;
}

void HubRepository::FailLacking(const std::string& what) const {
  if (!settings_.offline) throw InputError(absl::StrCat("the hub ", Noun(), " ", name_, " has no ", what));
  throw InputError(
      absl::StrCat(name_, " is not a folder, and the cache at ", settings_.cache.string(), " has no ", what,
                   " of it. Unset HF_HUB_OFFLINE to download it, or run reins fetch on a node with internet"));
}

std::string HubRepository::Url(const std::string& revision, const std::string& file) const {
  return absl::StrCat(settings_.endpoint, "/", PagePath(), "/resolve/", revision, "/", EscapeUrlPath(file));
}

const char* HubRepository::Noun() const { return kind_ == HubKind::kModel ? "model" : "data set"; }

std::string HubRepository::PagePath() const { return kind_ == HubKind::kModel ? name_ : "datasets/" + name_; }

HttpReply HubRepository::Follow(HttpRequest request) {
  HttpReply reply = FollowRedirects(client_, settings_, std::move(request));
  has_answered_ |= reply.status != 0;
  ThrowIfStopped();
  return reply;
}

HttpReply HubRepository::Persist(const std::function<HttpReply()>& ask) {
  auto pause = kFirstPause;
  for (int attempt = 1;; ++attempt, pause *= 2) {
    HttpReply reply = ask();
    if (!MayPass(reply) || attempt == kMostAttempts) return reply;
    std::this_thread::sleep_for(pause);
  }
}

HttpReply HubRepository::Describe(const std::string& revision, const std::string& file) {
  return Persist([&] { return Follow({.url = Url(revision, file), .patience = settings_.metadata_patience}); });
}

std::string HubRepository::BlobOf(const std::string& file, const HttpReply& description) const {
  std::string etag = EtagOf(description);
  if (!IsBlobName(etag)) {
    throw Error(absl::StrCat(OriginOf(settings_.endpoint), " gave no usable ETag for ", file, " of ", name_,
                             ". Check HF_ENDPOINT and any proxy"));
  }
  return etag;
}

void HubRepository::RequireRoomFor(const std::map<std::string, HttpReply>& described) const {
  int64_t needed = 0;
  for (const auto& [file, description] : described) {
    const int64_t size = std::clamp<int64_t>(SizeOf(description), 0, kLargestFile);
    needed += std::max<int64_t>(size - cache_.BytesHeld(BlobOf(file, description)), 0);
  }
  if (const int64_t free = FreeBytes(folder()); needed > free) {
    throw Error(absl::StrCat("cannot download ", name_, ": it takes another ", ByteSize(needed), ", and the disk of ",
                             settings_.cache.string(), " has ", ByteSize(free), " free. Make room there, or ",
                             kAnotherCache));
  }
}

void HubRepository::Store(const std::string& file, const HttpReply& description) {
  const std::string etag = BlobOf(file, description);
  bool told = false;
  cache_.Add(
      commit_, file, etag, [&](const fs::path& partial) { Download(file, etag, SizeOf(description), partial); },
      [&] {
        if (!std::exchange(told, true)) LogInfo("Waiting for another process to download " + file);
        ThrowIfStopped();
        std::this_thread::sleep_for(100ms);
        Pulse();  // The other download has time-outs of its own.
      });
}

void HubRepository::Download(const std::string& file, const std::string& etag, int64_t size, const fs::path& partial) {
  int64_t furthest = BytesIn(partial);
  for (int failures = 0;;) {
    const bool resumed = BytesIn(partial) > 0;
    const HttpReply reply = ResumeDownload(file, size, partial);
    if (reply.failure.empty() && (reply.Succeeded() || (resumed && reply.status == kRangeNotSatisfiable))) {
      if ((size < 0 || BytesIn(partial) == size) && MatchesBlobName(partial, etag)) break;
      fs::remove(partial);
      // What an earlier launch left may have been the damaged part.
      if (resumed && ++failures < kMostAttempts) continue;
      throw TransientError(absl::StrCat(file, " of ", name_,
                                        " arrived damaged: it does not match the hub's size and checksum. ",
                                        "Try again, and check any proxy"));
    }
    // A connection that keeps dropping is tolerated for as long as each one gets further.
    if (BytesIn(partial) > furthest) {
      furthest = BytesIn(partial);
      failures = 0;
    }
    if (!MayPass(reply) || ++failures == kMostAttempts) Fail(reply);
    std::this_thread::sleep_for(kFirstPause * (1U << static_cast<unsigned>(failures - 1)));
  }
  SyncToDisk(partial);
}

HttpReply HubRepository::ResumeDownload(const std::string& file, int64_t size, const fs::path& partial) {
  int64_t done = BytesIn(partial);
  std::ofstream stream(partial, std::ios::binary | std::ios::app);
  if (!stream) throw WriteError(partial, errno, kAnotherCache);
  DownloadBar bar(file, done, size);
  bool first = true;
  const auto take = [&](const HttpReply& reply, std::string_view bytes) {
    if (std::exchange(first, false) && reply.status != kPartialContent) {  // The server sends it from the start.
      fs::resize_file(partial, 0);
      done = 0;
    }
    done += std::ssize(bytes);
    if (size >= 0 && done > size) throw Error(absl::StrCat(file, " of ", name_, " is longer than the hub says"));
    if (!(stream << bytes << std::flush)) throw WriteError(partial, errno, kAnotherCache);
    bar.Show(done);
    Pulse();
  };
  return Follow({.url = Url(commit_, file), .patience = settings_.download_patience, .body = take, .first_byte = done});
}

void HubRepository::ThrowIfStopped() const {
  if (stop_ != nullptr && *stop_) throw Error("the download of " + name_ + " was stopped; the next launch resumes it");
}

// Empty unless the reply is about who may read.
std::string HubRepository::ExplainAccess(const HttpReply& reply) const {
  const std::string page = "https://huggingface.co/" + PagePath();
  const std::string token = "the access token in " + settings_.token_source;
  const std::string message = reply.Header("x-error-message");
  const bool gated = reply.Header("x-error-code") == "GatedRepo";
  if (gated && settings_.token.empty()) {
    return absl::StrCat("the ", Noun(), " is gated. Ask for access at ", page,
                        ", then set HF_TOKEN to an access token from ", kTokensPage);
  }
  if (absl::StrContains(message, "fine-grained token")) {
    return absl::StrCat("the ", Noun(), " is gated, and ", token,
                        " may not read gated repositories. Give it that permission at ", kTokensPage);
  }
  // The hub may take a bad token for none.
  if ((gated && reply.status == kUnauthorized) || message == "Invalid credentials in Authorization header") {
    return absl::StrCat("the hub rejects ", token, ". Replace it with one from ", kTokensPage);
  }
  if (!gated) return "";
  return absl::StrCat("the ", Noun(), " is gated, and the account of ", token, " has no access yet. Ask for it at ",
                      page, ", and wait until it is granted");
}

std::string HubRepository::Explain(const HttpReply& reply) const {
  const std::string hub = OriginOf(settings_.endpoint);
  const std::string sign_in = settings_.token.empty() ? "set HF_TOKEN to an access token of an account that may read it"
                                                      : "check that your access token is valid and may read it";
  if (!reply.failure.empty()) return absl::StrCat(hub, " cannot be reached (", reply.failure, ")");
  if (std::string access = ExplainAccess(reply); !access.empty()) return access;
  if (reply.Header("x-error-code") == "RevisionNotFound") return "it has no such branch, tag or commit";
  if (reply.Header("x-error-code") == "EntryNotFound" && kind_ == HubKind::kModel) {
    return absl::StrCat("it ", kNotATransformersModel);
  }
  // So as not to reveal private models, the hub answers 401 for one that does not exist.
  if (reply.status == kUnauthorized || reply.status == kNotFound) {
    return absl::StrCat("there is no such folder here, and no such ", Noun(), " on the hub. Check the spelling, as in ",
                        kind_ == HubKind::kModel ? "Qwen/Qwen2.5-1.5B" : "openai/gsm8k", "; if the ", Noun(),
                        " is private, ", sign_in);
  }
  if (reply.status == kForbidden) return absl::StrCat(hub, " refuses access (HTTP 403): check the name, and ", sign_in);
  if (DescribesFile(reply)) return hub + " does not answer like a Hugging Face hub: check HF_ENDPOINT and any proxy";
  return absl::StrCat(hub, " answers with HTTP ", reply.status, "; try again later");
}

void HubRepository::WarnOfCachedCopy(const HttpReply& reply) const {
  LogWarning(absl::StrCat("using the cached copy of ", name_, ", because ", Explain(reply),
                          ". HF_HUB_OFFLINE=1 skips this check"));
}

void HubRepository::Fail(const HttpReply& reply) const {
  const std::string message = absl::StrCat("cannot download ", name_, ": ", Explain(reply));
  if (!MayPass(reply)) throw InputError(message);
  // Where there is no network, a restart of the job would only say the same again.
  if (!has_answered_) throw Error(absl::StrCat(message, ". ", kWithoutNetwork));
  throw TransientError(reply.failure.empty() ? message : message + "; try again, and the download resumes");
}

}  // namespace reins
