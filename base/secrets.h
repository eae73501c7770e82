#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace reins {

inline constexpr std::string_view kHidden = "<hidden>";

// Hiding a shorter value, such as "1" or "true", would garble the text around it and protect nothing.
inline constexpr size_t kShortestSecret = 6;

// 256 random bits, as hexadecimal.
std::string MakeToken();

// Takes as long wherever the two differ.
bool SameSecret(std::string_view left, std::string_view right);

// Whether a variable or key of this name is taken to hold a secret: HF_TOKEN and api_key do, HF_TOKEN_PATH,
// max_new_tokens and eos_token do not.
bool IsSecretName(std::string_view name);

// This process's variables, each as NAME=VALUE.
std::vector<std::string> OwnVariables();

// Hides, in any text, the secrets that a set of variables hold: their values, or the passwords in their URLs. Also
// hides what is a secret by its form: a URL's password, and the value in ?token=..., --api-key=... or HF_TOKEN=...
class SecretMask {
 public:
  // Each is NAME=VALUE.
  explicit SecretMask(const std::vector<std::string>& variables, size_t shortest = kShortestSecret);

  std::string Apply(std::string_view text) const;

 private:
  std::vector<std::pair<std::string, std::string>> replacements_;
};

}  // namespace reins
