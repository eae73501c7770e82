// The fuzz targets on their seeds, among which are the inputs that once broke a parser.

#include <gtest/gtest.h>

#include <filesystem>

#include "base/files.h"
#include "tests/fuzz/targets.h"

namespace reins::fuzz {
namespace {

namespace fs = std::filesystem;

TEST(Fuzz, EachSeedIsTakenOrRefusedAsItsNameSays) {
  for (const auto& [name, target] : Targets()) {
    EXPECT_TRUE(fs::exists("tests/fuzz/dictionaries/" + name + ".dict")) << name;
    for (const fs::path& seed : fs::directory_iterator("tests/fuzz/seeds/" + name)) {
      EXPECT_NE(target(ReadFile(seed)), seed.filename().string().starts_with("refused")) << seed;
    }
  }
}

}  // namespace
}  // namespace reins::fuzz
