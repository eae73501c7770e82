#include "controller/service/state_folder.h"

#include <absl/strings/str_cat.h>

#include "base/error.h"
#include "base/files.h"
#include "base/secrets.h"

namespace reins {

namespace fs = std::filesystem;

StateFolder::StateFolder(const fs::path& path) : path_(path) {
  std::error_code cause;
  if (fs::create_directories(path_, cause)) fs::permissions(path_, fs::perms::owner_all, cause);
  if (cause) throw InputError(absl::StrCat("--state-dir: cannot make ", path_.string(), ": ", cause.message()));
  path_ = fs::absolute(path_);
}

Credentials StateFolder::LoadOrMakeCredentials() const {
  const fs::path key = path_ / "key.pem";
  if (!fs::exists(CredentialsFile())) {
    Credentials credentials{.access = Access::Make(), .page_token = MakeToken()};
    WriteFileDurably(key, credentials.access.private_key, Readers::kOwner);
    return credentials;
  }
  try {
    Credentials credentials = Credentials::Read(CredentialsFile());
    credentials.access.private_key = ReadText(key);
    return credentials;
  } catch (const InputError& error) {
    throw InputError(absl::StrCat(error.what(), ". To make new credentials, remove ", CredentialsFile().string()));
  }
}

}  // namespace reins
