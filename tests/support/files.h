#pragma once

#include <filesystem>
#include <optional>
#include <string_view>

namespace reins::testing {

// A new folder that is removed with this object.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

  // Makes any folders in `name`, and returns the file's path.
  std::filesystem::path Write(const std::filesystem::path& name, std::string_view content) const;

 private:
  std::filesystem::path path_;
};

// `name` under the public test data: $REINS_TEST_DATA, or ../shared/data. Skip the test if there is none.
std::optional<std::filesystem::path> PublicData(const std::filesystem::path& name);

}  // namespace reins::testing
