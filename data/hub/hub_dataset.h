#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "base/json.h"
#include "data/hub/hub_repository.h"

namespace reins {

// At the newest commit of `revision`, or at the cached one if the hub does not answer promptly.
class HubDataset : public HubRepository {
 public:
  HubDataset(HubSettings settings, std::string name, std::string revision);

  // All of them, sorted, whether or not they are cached.
  const std::vector<std::string>& files() const { return files_; }

  std::filesystem::path Open(const std::string& file);

  // Call it once the files that are wanted are open: until then, the cache keeps to its older commit, which is whole.
  void KeepForOfflineUse() const;

 private:
  HttpReply Ask(const std::string& url, bool quickly, Json& answer);
  void ListFiles();

  std::string revision_;
  std::vector<std::string> files_;
};

}  // namespace reins
