#pragma once

#include <chrono>
#include <filesystem>
#include <string>

namespace reins {

struct HubSettings {
  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache;
  std::filesystem::path assets;           // For downloads that are not from a repository.
  std::string token;                      // A secret: it goes to the endpoint's host alone, and into no message.
  std::string token_source = "HF_TOKEN";  // Or the file that it came from.
  bool offline = false;
  std::chrono::seconds metadata_patience{10};
  std::chrono::seconds download_patience{10};

  // From the variables and the token file that huggingface_hub reads. Throws InputError.
  static HubSettings FromEnvironment();
};

}  // namespace reins
