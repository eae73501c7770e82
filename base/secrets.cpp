#include "base/secrets.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace reins {
namespace {

// Hiding a value such as "1" or "true" would garble the text and protect nothing.
constexpr size_t kShortestSecret = 6;

std::string PasswordIn(const std::string& url) {
  const size_t scheme = url.find("://");
  const size_t at = url.rfind('@');
  const size_t colon = scheme == std::string::npos ? scheme : url.find(':', scheme + 1);
  return at != std::string::npos && colon < at ? url.substr(colon + 1, at - colon - 1) : "";
}

}  // namespace

std::string MakeToken() {
  std::array<unsigned char, 32> bytes{};
  if (RAND_bytes(bytes.data(), bytes.size()) != 1) throw Error("the system gives no random numbers");
  return absl::BytesToHexString(std::string(bytes.begin(), bytes.end()));
}

bool SameSecret(std::string_view left, std::string_view right) {
  return left.size() == right.size() && CRYPTO_memcmp(left.data(), right.data(), left.size()) == 0;
}

bool IsSecretName(std::string_view name) {
  const std::string upper = absl::AsciiStrToUpper(std::string(name));
  constexpr std::array kEndings{"TOKEN", "SECRET", "PASSWORD", "PASSWD", "API_KEY", "APIKEY", "ACCESS_KEY",
                                "SECRET_KEY", "PRIVATE_KEY"};
  return std::ranges::any_of(kEndings, [&](const char* ending) { return upper.ends_with(ending); });
}

SecretMask::SecretMask(const std::vector<std::string>& variables) {
  for (const std::string& variable : variables) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(variable, absl::MaxSplits('=', 1));
    std::string secret = IsSecretName(parts.first) ? parts.second : PasswordIn(parts.second);
    absl::StripAsciiWhitespace(&secret);
    if (secret.size() >= kShortestSecret) replacements_.emplace_back(secret, kHidden);
  }
}

std::string SecretMask::Apply(std::string_view text) const {
  return absl::StrReplaceAll(absl::string_view(text.data(), text.size()), replacements_);
}

}  // namespace reins
