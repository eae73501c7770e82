#pragma once

#include <filesystem>
#include <optional>

#include "controller/client/credentials.h"

namespace reins {

// A controller's --state-dir. Only its owner can read the files in it.
class StateFolder {
 public:
  // Makes it if need be. Throws InputError.
  explicit StateFolder(const std::filesystem::path& path);

  std::filesystem::path Store() const { return path_ / "jobs.sqlite"; }
  std::filesystem::path CredentialsFile() const { return path_ / "credentials.json"; }

  // Those of the last start, with the private key. If there are none, new secrets and no addresses. Call it only while
  // holding the store, which is what keeps a second controller out.
  Credentials LoadOrMakeCredentials() const;

 private:
  std::filesystem::path path_;
};

}  // namespace reins
