#include "controller/client/credentials.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace reins {

Credentials Credentials::Read(const std::filesystem::path& file) {
  if (std::error_code unreadable; !exists(file, unreadable) && !unreadable) {
    throw InputError("cannot read " + file.string() +
                     ": there is no such file. `reins controller --state-dir DIR` writes it in DIR; is that running?");
  }
  // The parser's own message would quote the text around a mistake, which is secret.
  const Json content = Json::parse(ReadText(file), nullptr, /*allow_exceptions=*/false);
  const auto text = [&](const char* key, bool (*allowed)(unsigned char)) {
    const Json value = content.is_object() ? content.value(key, Json()) : Json();
    std::string found = value.is_string() ? value.get<std::string>() : "";
    if (found.empty() || !std::ranges::all_of(found, allowed)) {
      throw InputError(absl::StrCat(file.string(), " has no usable \"", key,
                                    "\"; name the credentials.json that `reins controller` wrote in its state folder"));
    }
    return found;
  };
  return {
      .address = text("address", absl::ascii_isgraph),
      .access = {.certificate = text("certificate", absl::ascii_isascii), .token = text("token", absl::ascii_isgraph)},
      .page = text("page", absl::ascii_isgraph),
      .page_token = text("page_token", absl::ascii_isgraph)};
}

void Credentials::Write(const std::filesystem::path& file) const {
  WriteJson(file,
            {{"address", address},
             {"certificate", access.certificate},
             {"token", access.token},
             {"page", page},
             {"page_token", page_token}},
            Readers::kOwner);
}

std::filesystem::path FindCredentials(const std::optional<std::string>& given) {
  const char* variable = std::getenv(kCredentialsVariable);
  std::filesystem::path file = given.value_or(variable == nullptr ? "" : variable);
  if (file.empty()) {
    throw InputError(absl::StrCat("say where the controller is, with --credentials FILE or ", kCredentialsVariable,
                                  ". `reins controller --state-dir DIR` writes that file, as DIR/credentials.json"));
  }
  return file;
}

}  // namespace reins
