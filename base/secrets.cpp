#include "base/secrets.h"

#include <absl/strings/ascii.h>
#include <absl/strings/escaping.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.h"

namespace reins {
namespace {

constexpr size_t kNone = std::string_view::npos;

bool IsNameCharacter(char c) { return absl::ascii_isalnum(c) || c == '_' || c == '-'; }

bool IsAmong(const std::string& word, std::string_view words) { return words.find(" " + word + " ") != kNone; }

// The password of the URL whose "://" is at `marker`; or a web address's lone user name, which is a token.
std::string_view PasswordAt(std::string_view text, size_t marker) {
  const std::string_view rest = text.substr(marker + 3);
  std::string_view authority = rest.substr(0, rest.find_first_of("/?# \t\r\n\""));
  const size_t colon = authority.find(':');
  if (authority.find('@') == kNone && colon != kNone && !authority.starts_with('[') &&
      !std::ranges::all_of(authority.substr(colon + 1), absl::ascii_isdigit)) {
    // That is no port, so it may be the start of a password whose slash is not escaped.
    constexpr size_t kFurthest = 256;
    authority = rest.substr(0, authority.size() + kFurthest);
    authority = authority.substr(0, authority.find_first_of(" \t\r\n\""));
  }
  const size_t at = authority.rfind('@');
  if (at == kNone) return {};
  if (colon < at) return authority.substr(colon + 1, at - colon - 1);
  const std::string_view scheme = text.substr(0, marker);
  return scheme.ends_with("http") || scheme.ends_with("https") ? authority.substr(0, at) : std::string_view();
}

// What the "=" at `sign` gives to a secret variable, option or query parameter. Code such as token=f(x) is none.
// A ":" counts too, since YAML takes api_key:abc, with its space left out, for text.
std::string_view SecretAssignedAt(std::string_view text, size_t sign) {
  size_t start = sign;
  while (start > 0 && IsNameCharacter(text[start - 1])) --start;
  const std::string_view name = text.substr(start, sign - start);
  const bool in_query = start > 0 && std::string_view("?&;").find(text[start - 1]) != kNone;
  const bool is_key = text[sign] == ':' && name.find('_') != kNone;
  const bool named_so = in_query || is_key || name.starts_with("--") || std::ranges::none_of(name, absl::ascii_islower);
  if (!(named_so && IsSecretName(name)) && !(in_query && (name == "sig" || name.ends_with("Signature")))) return {};
  std::string_view value = text.substr(sign + 1);
  if (value.starts_with('"') || value.starts_with('\'')) value.remove_prefix(1);
  return value.substr(0, value.find_first_of(" \t\r\n\"'&;"));
}

std::string HideByForm(std::string_view text) {
  std::string shown;
  size_t copied = 0;
  for (size_t at = text.find_first_of(":="); at != kNone; at = text.find_first_of(":=", std::max(at + 1, copied))) {
    const std::string_view secret =
        text.substr(at).starts_with("://") ? PasswordAt(text, at) : SecretAssignedAt(text, at);
    if (secret.empty()) continue;
    const size_t start = secret.data() - text.data();
    shown.append(text.substr(copied, start - copied)).append(kHidden);
    copied = start + secret.size();
  }
  return shown.append(text.substr(copied));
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
  // Asked of every key above every value of a config, so it reads no more than the last two words.
  constexpr size_t kLongestEnding = 32;
  const auto pop_word = [&name] {
    const auto separator =
        std::find_if(name.rbegin(), name.rend(), [](char c) { return c == '_' || c == '-' || c == '.'; });
    const std::string word(separator.base(), name.end());
    name.remove_suffix(std::min(name.size(), word.size() + 1));
    return absl::AsciiStrToLower(word);
  };
  name.remove_prefix(name.size() - std::min(name.size(), 2 * kLongestEnding));
  const std::string last = pop_word();
  const std::string before = pop_word();
  if (last.ends_with("token")) {
    return !IsAmong(before, " bos eos pad unk sep cls mask eot eod start end stop special image video audio per ");
  }
  if (last == "key") {
    return IsAmong(before, " api access secret private auth account license subscription hf wandb openai anthropic ");
  }
  if (last == "pwd") return !before.empty();
  constexpr std::array<std::string_view, 10> kEndings{"secret",     "secrets",      "password",  "passwd",
                                                      "passphrase", "apikey",       "accesskey", "secretkey",
                                                      "privatekey", "authorization"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return last.ends_with(ending); });
}

std::vector<std::string> OwnVariables() {
  std::vector<std::string> variables;
  for (char** variable = environ; *variable != nullptr; ++variable) variables.emplace_back(*variable);
  return variables;
}

SecretMask::SecretMask(const std::vector<std::string>& variables, size_t shortest) {
  for (const std::string& variable : variables) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(variable, absl::MaxSplits('=', 1));
    const auto& [name, value] = parts;
    std::string secret;
    if (IsSecretName(name)) {
      secret = value;
    } else if (const size_t marker = value.find("://"); marker != kNone) {
      secret = PasswordAt(value, marker);
    }
    absl::StripAsciiWhitespace(&secret);
    if (secret.size() >= shortest) replacements_.emplace_back(secret, kHidden);
  }
}

std::string SecretMask::Apply(std::string_view text) const {
  return HideByForm(absl::StrReplaceAll(absl::string_view(text.data(), text.size()), replacements_));
}

}  // namespace reins
