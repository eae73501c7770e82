#pragma once

#include <string>

namespace reins {

// What guards a gRPC server. Callers trust this certificate alone, and the server answers only those with the token.
struct Access {
  std::string certificate;  // PEM, self-signed.
  std::string private_key;  // PEM. Only the server needs it.
  std::string token;

  static Access Make();
};

// The name in every certificate, since servers move between hosts.
inline constexpr const char* kServerName = "reins";

}  // namespace reins
