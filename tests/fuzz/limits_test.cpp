// Input far larger and deeper than a fuzzer makes. Each case runs in a process with little memory.

#include <absl/strings/str_cat.h>
#include <gtest/gtest.h>
#include <sys/resource.h>

#include <functional>
#include <iostream>
#include <nlohmann/json.hpp>

#include "algorithms/checks/evaluator.h"
#include "base/error.h"
#include "base/files.h"
#include "base/memory_size.h"
#include "base/safetensors.h"
#include "data/text/chat_template.h"
#include "data/text/tokenizer.h"
#include "environments/math/verify.h"
#include "spec/config/recipe.h"
#include "tests/support/files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr const char* kTaken = "the input was taken";

std::string Repeat(std::string_view text, size_t times) {
  std::string all;
  all.reserve(text.size() * times);
  while (times-- > 0) all += text;
  return all;
}

std::string Numbered(const std::string& before, const std::string& after, size_t count) {
  std::string all;
  for (size_t i = 0; i < count; ++i) absl::StrAppend(&all, before, i, after);
  return all;
}

[[noreturn]] void RunCapped(const std::function<void()>& read) {
  const auto cap = [](int resource, rlim_t most) {
    const rlimit limit{.rlim_cur = most, .rlim_max = most};
    REINS_CHECK(setrlimit(resource, &limit) == 0);
  };
  cap(RLIMIT_AS, kGiB);
  cap(RLIMIT_CPU, 30);  // Only to end a runaway.
  try {
    read();
    std::cerr << kTaken;
  } catch (const InputError& error) {
    std::cerr << error.what();
  }
  std::_Exit(0);
}

#define EXPECT_SAYS(message, statement) \
  EXPECT_EXIT(RunCapped([&] { statement; }), ::testing::ExitedWithCode(0), message)

class Limits : public ::testing::Test {
 protected:
  // A hundred times the memory that there is, in a hole that takes no space.
  fs::path Huge(const std::string& name) const {
    fs::path file = folder_.Write(name, "");
    fs::resize_file(file, 100 * kGiB);
    return file;
  }

  testing::TempFolder folder_;
};

TEST_F(Limits, JsonFiles) {
  const auto read = [&](const std::string& text) { ReadJson(folder_.Write("config.json", text)); };
  EXPECT_SAYS("config.json is larger than 64 MiB", ReadJson(Huge("config.json")));
  EXPECT_SAYS("larger than 64 MiB", ReadJson("/dev/zero"));
  EXPECT_SAYS("config.json is nested more than 100 deep", read(std::string(60 * kMiB, '[')));
  EXPECT_SAYS(kTaken, read(Repeat("[", 100) + Repeat("]", 100)));
  EXPECT_SAYS("more than 2000000 values", read("[" + Repeat("{},{},{},{},", 5'000'000)));
  EXPECT_SAYS(kTaken, read("{" + Numbered("\"", "\": 0,", 500'000) + "\"\": 0}"));
}

TEST_F(Limits, Safetensors) {
  const auto read = [&](const std::string& header, uint64_t size) {
    const std::string length(reinterpret_cast<const char*>(&size), sizeof(size));
    const SafetensorsReader reader({folder_.Write("model.safetensors", length + header)});
  };
  const auto read_whole = [&](const std::string& header) { read(header, header.size()); };
  EXPECT_SAYS("its header claims", read("{}", UINT64_MAX));
  EXPECT_SAYS("nested more than 100 deep", read_whole(Repeat(R"({"a":)", 1'000'000)));
  EXPECT_SAYS("more than 2000000 values", read_whole(R"({"a": {"shape": [)" + Repeat("1,1,1,1,1,", 1'000'000)));
  const std::string empty = R"(": {"dtype": "F32", "shape": [0, 0], "data_offsets": [0, 0]},)";
  EXPECT_SAYS(kTaken, read_whole("{" + Numbered("\"", empty, 200'000) + R"("__metadata__": {}})"));
  Huge("model.safetensors.index.json");
  fs::remove(folder_.path() / "model.safetensors");
  EXPECT_SAYS("larger than 64 MiB", SafetensorsReader::OpenModel(folder_.path()));
}

TEST_F(Limits, Tokenizers) {
  // A later key replaces an earlier one.
  const auto encode = [&](const std::string& members, const std::string& text = "a") {
    folder_.Write("tokenizer.json", R"({"decoder": {"type": "ByteLevel"}, "pre_tokenizer": {"type": "ByteLevel"},
                                        "model": {"vocab": {"a": 0, "aa": 1}, "merges": ["a a"]}, )" +
                                        members + "}");
    Tokenizer::Load(folder_.path()).Encode(text);
  };
  const auto stages = [](const std::string& first) {
    return R"("pre_tokenizer": {"type": "Sequence", "pretokenizers": [)" + first + R"({"type": "ByteLevel"}]})";
  };
  const auto split = [&](const std::string& pattern) {
    return stages(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" + pattern + "\"}},");
  };
  const auto added = [](const std::string& tokens) { return R"("added_tokens": [)" + tokens + "]"; };
  EXPECT_SAYS(kTaken, encode(split("a+"), std::string(kMiB, 'a')));
  EXPECT_SAYS("nested more than 100", encode(R"("x": )" + std::string(kMiB, '[') + std::string(kMiB, ']')));
  EXPECT_SAYS("more than 2000000 values", encode(R"("x": [)" + Repeat("0,0,0,0,0,", 6'000'000) + "0]"));
  EXPECT_SAYS("more than 4194304 merges",
              encode(R"("model": {"merges": [)" + Repeat(R"("a a",)", 5'000'000) + R"("a a"]})"));
  EXPECT_SAYS("more than 32 stages", encode(stages(Repeat(R"({"type": "Digits"},)", 100'000))));
  EXPECT_SAYS("longer than 4096 bytes", encode(split(std::string(kMiB, '('))));
  EXPECT_SAYS("pattern", encode(split("(a+)+[bc]"), std::string(100, 'a')));
  EXPECT_SAYS("pattern", encode(split("a*a*[bc]|a"), std::string(kMiB, 'a')));
  EXPECT_SAYS("longer than 256 bytes", encode(added(R"({"id": 2, "content": ")" + Repeat("a", 257) + "\"}")));
  EXPECT_SAYS(kTaken, encode(added(R"({"id": 2, "content": " ", "rstrip": true})"), std::string(kMiB, ' ')));
  EXPECT_SAYS("larger than 64 MiB", Tokenizer::Load(Huge("tokenizer.json").parent_path()));
}

TEST_F(Limits, Templates) {
  const auto render = [&](const std::string& source) {
    ChatTemplate::FromText(source, "chat.jinja", folder_.path()).Render(Json::array(), false);
  };
  const std::string again = "{% for i in range(99999) %}";
  EXPECT_SAYS("nested", render("{{" + Repeat("[", 500'000) + "}}"));
  EXPECT_SAYS("nested", render(Repeat("{% if x %}", 100'000)));
  EXPECT_SAYS("nested|chains", render("{{" + Repeat("not ", 200'000) + "x}}"));
  EXPECT_SAYS("nested|chains", render("{{" + Repeat("-", 500'000) + "1}}"));
  EXPECT_SAYS("chains", render("{{x" + Repeat("|trim", 200'000) + "}}"));
  EXPECT_SAYS("256 MiB", render("{% macro f() %}{% set s = 'x' * 9999999 %}{{ f() }}{% endmacro %}{{ f() }}"));
  EXPECT_SAYS("256 MiB", render("{% set s = 'x' * 9999999 %}{% macro f() %}{{ s }}{{ f() }}{% endmacro %}{{ f() }}"));
  EXPECT_SAYS("256 MiB", render(again + "{% set n = namespace(s='x' * 9999999) %}{% endfor %}"));
  EXPECT_SAYS("too much work", render("{% set s = ' ' * 9999999 %}" + again + "{{ s.strip() }}{% endfor %}"));
  EXPECT_SAYS("too much work", render("{% set r = range(99999) %}{{ r | select('in', r) | first }}"));
  Huge("chat_template.jinja");
  EXPECT_SAYS("larger than 1 MiB", ChatTemplate::Load(folder_.path()));
}

// A model wrote these, so they are graded wrong instead of being refused.
TEST_F(Limits, Math) {
  const auto grade = [](const std::string& reply) {
    std::cerr << (VerifyMath(reply, "7").correct ? "right" : "wrong");
  };
  const auto nested = [](const char* opening, const char* closing, size_t depth) {
    return "\\boxed{" + Repeat(opening, depth) + "7" + Repeat(closing, depth) + "}";
  };
  EXPECT_SAYS("right", grade(nested("(", ")", 10)));
  EXPECT_SAYS("wrong", grade(nested("(1+", ")", 400)));
  EXPECT_SAYS("wrong", grade(nested("\\sqrt{", "}", 1'000'000)));
  EXPECT_SAYS("wrong", grade(nested("\\boxed{1+", "}", 1'000'000)));
  EXPECT_SAYS("wrong", grade(nested("9^{", "}", 20)));
  EXPECT_SAYS("wrong", grade(nested("(", "!)", 20)));
  EXPECT_SAYS("wrong", grade(Repeat("$x = \\frac{", 1'000'000)));
}

TEST_F(Limits, Checks) {
  const auto check = [](const std::string& text) { throw InputError(checks::RunCheck(text, {}).message); };
  const auto read = [&](const std::string& name, const std::string& text) {
    checks::ReadHistory(folder_.Write(name, text));
  };
  EXPECT_SAYS("4096", check(Repeat("1+", kMiB)));
  EXPECT_SAYS("64", check(Repeat("(", 4000)));
  EXPECT_SAYS("operations", check("range(99999999999)"));
  EXPECT_SAYS("lists hold", check("[range(999999) for i in range(999)]"));
  EXPECT_SAYS("lists hold", check("['" + Repeat("x", 4000) + "' for i in range(999999)]"));
  EXPECT_SAYS("lists hold", check("[[[]] for i in range(999999)]"));
  EXPECT_SAYS("is false", check("sum(len(range(999999)) for i in range(9)) == 0"));
  EXPECT_SAYS("larger than 1024 MiB", checks::ReadHistory(Huge("metrics.json")));
  EXPECT_SAYS("longer than 1 MiB", read("metrics.jsonl", std::string(10 * kMiB, '[')));
  EXPECT_SAYS("not a number", read("metrics.json", Repeat(R"({"1":)", 1'000'000)));
  EXPECT_SAYS("more than 100000 metrics", read("metrics.json", "{" + Numbered("\"", "\": {},", 200'000)));
}

TEST_F(Limits, Configs) {
  const auto load = [&](const std::string& text, const std::vector<std::string>& overrides = {}) {
    config::Recipe::Load(folder_.Write("config.yaml", text), overrides);
  };
  EXPECT_SAYS("larger than 4 MiB", config::Recipe::Load(Huge("config.yaml"), {}));
  EXPECT_SAYS("larger than 4 MiB", load("defaults: /dev/zero"));
  EXPECT_SAYS("brackets", load(Repeat("[", 4'000'000)));
  EXPECT_SAYS("more than 200000", load("[" + Repeat("a,", 2'000'000)));
  EXPECT_SAYS("more than 200000", load("[" + Repeat(",", 4'000'000)));
  EXPECT_SAYS("64 deep", load(Repeat("- ", 2'000'000)));
  EXPECT_SAYS("64 deep", load(Repeat("? ", 2'000'000)));
  EXPECT_SAYS("longer than 256 bytes", load("? " + Repeat("k", kMiB) + "\n: [" + Repeat("1,", 100'000) + "]"));
  EXPECT_SAYS("64 deep", load("a: " + Repeat("${", 100'000)));
  EXPECT_SAYS("longer than 1024 bytes", load("a: ${" + Repeat("b.", 1'000'000) + "}"));
  EXPECT_SAYS("64 deep", load("", {"a=" + Repeat("{a:", 1'000'000)}));
  EXPECT_SAYS("64 deep", load("", {Repeat("a.", 1'000'000) + "a=1"}));
  EXPECT_SAYS("longer than 256 bytes", load("", {Repeat("a", 257) + "=1"}));
}

}  // namespace
}  // namespace reins
