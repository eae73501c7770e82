#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reins {

inline constexpr std::string_view kHidden = "<hidden>";

// 256 random bits, as hexadecimal.
std::string MakeToken();

// Takes as long wherever the two differ.
bool SameSecret(std::string_view left, std::string_view right);

// Whether a variable or key of this name is taken to hold a secret: HF_TOKEN and api_key do, HF_TOKEN_PATH and
// max_new_tokens do not.
bool IsSecretName(std::string_view name);

// Hides, in any text, the secrets that a set of variables hold: their values, or the passwords in their URLs.
class SecretMask {
 public:
  // Each is NAME=VALUE.
  explicit SecretMask(const std::vector<std::string>& variables);

  std::string Apply(std::string_view text) const;

 private:
  std::vector<std::pair<std::string, std::string>> replacements_;
};

}  // namespace reins
