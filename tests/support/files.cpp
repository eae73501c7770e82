#include "tests/support/files.h"

#include <cstdlib>
#include <fstream>
#include <string>

#include "base/error.h"

namespace reins::testing {

TempFolder::TempFolder() {
  std::string name = std::filesystem::temp_directory_path() / "reins-test-XXXXXX";
  REINS_CHECK(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::filesystem::path TempFolder::Write(const std::filesystem::path& name, std::string_view content) const {
  std::filesystem::path file = path_ / name;
  std::filesystem::create_directories(file.parent_path());
  std::ofstream(file, std::ios::binary) << content;
  return file;
}

std::optional<std::filesystem::path> PublicData(const std::filesystem::path& name) {
  const char* root = std::getenv("REINS_TEST_DATA");
  const std::filesystem::path path = std::filesystem::path(root != nullptr ? root : "../shared/data") / name;
  if (!std::filesystem::exists(path)) return std::nullopt;
  return std::filesystem::absolute(path);
}

}  // namespace reins::testing
