#include "data/hub/hub_model.h"

#include <utility>

namespace reins {

namespace fs = std::filesystem;

HubModel::HubModel(HubSettings settings, std::string name, HubRevision revision, const std::atomic<bool>* stop)
    : HubRepository(std::move(settings), HubKind::kModel, std::move(name), stop) {
  commit_ = cache_.CommitOf("main").value_or("");
  if (settings_.offline) {
    if (commit_.empty()) FailLacking("files");
  } else if (commit_.empty() || revision == HubRevision::kNewest) {
    FollowNewest();
  }
}

void HubModel::FetchOptional(const std::string& file) {
  if (!fs::exists(folder() / file) && !cache_.KnownAbsent(commit_, file) && Reachable()) Fetch(file);
}

HttpReply HubModel::DescribeQuickly(const std::string& revision, const std::string& file) {
  return Follow({.url = Url(revision, file), .patience = kPatienceWhenCached});
}

void HubModel::FollowNewest() {
  const bool cached = !commit_.empty();
  HttpReply reply;
  // A repository that holds only a tokenizer has no config.json.
  for (const std::string file : {"config.json", "tokenizer.json"}) {
    reply = cached ? DescribeQuickly("main", file) : Describe("main", file);
    if (DescribesFile(reply) && IsCommit(reply.Header("x-repo-commit"))) {
      commit_ = reply.Header("x-repo-commit");
      reachable_ = true;
      if (!fs::exists(folder() / file)) Store(file, reply);
      cache_.SetCommit("main", commit_);
      return;
    }
    if (!SaysNoSuchFile(reply)) break;
  }
  if (!cached) Fail(reply);
  reachable_ = false;
  WarnOfCachedCopy(reply);
}

bool HubModel::Reachable() {
  if (settings_.offline) return false;
  if (!reachable_) {
    const HttpReply reply = DescribeQuickly(commit_, "config.json");
    reachable_ = DescribesFile(reply) || SaysNoSuchFile(reply);
  }
  return *reachable_;
}

}  // namespace reins
