#pragma once

#include <filesystem>
#include <optional>
#include <string>

#include "proto/access.h"

namespace reins {

inline constexpr const char* kCredentialsVariable = "REINS_CREDENTIALS";

// A controller's credentials.json: where it is, and what lets a caller in.
struct Credentials {
  std::string address;     // HOST:PORT
  Access access;           // Without the private key.
  std::string page;        // http://HOST:PORT
  std::string page_token;  // Lets its holder look, and no more.

  // Throws InputError.
  static Credentials Read(const std::filesystem::path& file);
  void Write(const std::filesystem::path& file) const;
};

// The file that was given, or else the one that the variable names. Throws InputError if there is neither.
std::filesystem::path FindCredentials(const std::optional<std::string>& given);

}  // namespace reins
