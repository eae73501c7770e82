#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>

#include "data/hub/hub_repository.h"

namespace reins {

enum class HubRevision : uint8_t {
  kNewest,  // Or the cached one, if the hub does not answer promptly.
  kCached,  // Or the newest, if none is cached.
};

class HubModel : public HubRepository {
 public:
  HubModel(HubSettings settings, std::string name, HubRevision revision, const std::atomic<bool>* stop);

  // For a file that many models lack: a cached model does without it if the hub does not answer promptly.
  void FetchOptional(const std::string& file);

 private:
  HttpReply DescribeQuickly(const std::string& revision, const std::string& file);
  void FollowNewest();
  bool Reachable();

  std::optional<bool> reachable_;  // Null until it has been tried.
};

}  // namespace reins
