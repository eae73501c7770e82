#include "base/safetensors.h"

#include <gmock/gmock.h>
#include <rapidcheck.h>

#include "base/error.h"
#include "base/files.h"
#include "tests/support/files.h"

namespace reins {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::TempFolder;
using ::testing::ThrowsMessage;

std::string File(const std::string& header, const std::string& data) {
  const uint64_t length = header.size();
  return std::string(reinterpret_cast<const char*>(&length), sizeof(length)) + header + data;
}

std::string Entry(const std::string& name, const std::string& shape, const std::string& offsets) {
  return '"' + name + R"(":{"dtype":"U8","shape":)" + shape + R"(,"data_offsets":)" + offsets + "}";
}

TEST(Safetensors, ReadsBackWhatWasWrittenAtAnyShardSize) {
  EXPECT_TRUE(rc::check([] {
    const auto contents = *rc::gen::scale(0.15, rc::gen::arbitrary<std::vector<std::string>>());
    const int shard_bytes = *rc::gen::inRange(1, 100);
    const TempFolder folder;
    std::vector<TensorHeader> headers;
    headers.reserve(contents.size());
    for (const std::string& bytes : contents) {
      headers.push_back({"t" + std::to_string(headers.size()), "U8", {1, std::ssize(bytes)}});
    }
    WriteModelSafetensors(folder.path(), headers, [&](size_t i) { return std::string_view(contents[i]); }, shard_bytes);

    const SafetensorsReader reader = SafetensorsReader::OpenModel(folder.path());
    RC_ASSERT(reader.tensors().size() == headers.size());
    for (size_t i = 0; i < headers.size(); ++i) {
      const StoredTensor& tensor = reader.tensors().at(headers[i].name);
      RC_ASSERT(tensor.header.shape == headers[i].shape);
      RC_ASSERT(std::string(tensor.bytes) == contents[i]);
    }
  }));
}

TEST(Safetensors, NamesADamagedFileAndItsFault) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"", "only 0 bytes"},
      {"<html>Sign in</html>", "header claims"},
      {"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"},
      {File("{", ""), "parse error"},
      {File("[]", ""), "damaged"},
      {File(std::string(100'000, '[') + std::string(100'000, ']'), ""), "damaged"},
      {File(R"({"a":{"dtype":"U8"}})", ""), "'shape' not found"},
      {File(R"({"a":{"dtype":"F4","shape":[2],"data_offsets":[0,1]}})", "x"), "type (F4)"},
      {File("{" + Entry("a", "[-1]", "[0,1]") + "}", "x"), "not a count"},
      {File("{" + Entry("a", "[1.5]", "[0,1]") + "}", "x"), "not a count"},
      {File("{" + Entry("a", "[4294967296,4294967296]", "[0,0]") + "}", ""), "impossible shape"},
      {File("{" + Entry("a", "[2]", "[0,1]") + "}", "x"), "do not match its shape"},
      {File("{" + Entry("a", "[2]", "[0,2]") + "}", "x"), "cut short"},
      {File("{" + Entry("a", "[1]", "[1,2]") + "}", "xy"), "gap"},
      {File("{" + Entry("a", "[2]", "[0,2]") + "," + Entry("b", "[2]", "[1,3]") + "}", "xyz"), "overlaps"},
      {File("{" + Entry("a", "[1]", "[0,1]") + "}", "xy"), "after its last tensor"},
  };
  const TempFolder folder;
  for (const auto& [content, fault] : cases) {
    folder.Write("model.safetensors", content);
    EXPECT_THAT([&] { SafetensorsReader::OpenModel(folder.path()); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("model.safetensors"), HasSubstr(fault))));
  }
}

TEST(Safetensors, RefusesAnIndexThatDoesNotDescribeItsFolder) {
  const TempFolder folder;
  const std::string shard = File("{" + Entry("a", "[1]", "[0,1]") + "}", "x");
  const std::string outside = folder.Write("outside.safetensors", shard);
  folder.Write("model/one.safetensors", shard);
  folder.Write("model/two.safetensors", shard);
  const auto open = [&] { SafetensorsReader::OpenModel(folder.path() / "model"); };
  EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr("only as safetensors")));

  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"a":"../outside.safetensors"})", "not a file beside it"},
      {R"({"a":")" + outside + R"("})", "not a file beside it"},
      {R"({"a":".."})", "cannot read"},
      {R"({"a":"three.safetensors"})", "three.safetensors: No such file"},
      {R"({"b":"one.safetensors"})", "does not hold"},
      {R"({"a":"one.safetensors","b":"two.safetensors"})", "is in both"},
      {"3", "needs a weight_map"},
  };
  for (const auto& [weight_map, fault] : cases) {
    folder.Write("model/model.safetensors.index.json", R"({"weight_map":)" + weight_map + "}");
    EXPECT_THAT(open, ThrowsMessage<InputError>(HasSubstr(fault)));
  }
}

TEST(DurableFile, LeavesTheOldContentUntilItIsCommitted) {
  const TempFolder folder;
  const std::filesystem::path path = folder.Write("status", "old");
  DurableFile(path).Append("abandoned");
  EXPECT_EQ(ReadFile(path), "old");

  WriteFileDurably(path, "new");
  EXPECT_EQ(ReadFile(path), "new");
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder.path()), {}), 1);
}

}  // namespace
}  // namespace reins
