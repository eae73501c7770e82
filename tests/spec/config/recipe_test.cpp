#include "spec/config/recipe.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "spec/config/expression.h"
#include "spec/config/yaml.h"
#include "tests/support/files.h"
#include "tests/support/refusal.h"

namespace reins::config {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using testing::Refusal;
using testing::TempFolder;

std::string Resolved(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return Recipe::Parse(text, overrides).values().dump();
}

std::string ErrorOf(const std::string& text, const std::vector<std::string>& overrides = {}) {
  return Refusal([&] { Recipe::Parse(text, overrides); });
}

std::string ErrorLoading(const std::filesystem::path& file) {
  return Refusal([&] { Recipe::Load(file, {}); });
}

// `count` lines, in each of which # is the line's number and @ the one before.
std::string Numbered(const std::string& line, int count) {
  std::string text;
  for (int i = 1; i <= count; ++i) {
    for (const char c : line) text += c == '#' || c == '@' ? std::to_string(c == '#' ? i : i - 1) : std::string(1, c);
    text += '\n';
  }
  return text;
}

TEST(Recipe, ReadsAFileSavedOnWindows) {
  const TempFolder folder;
  const auto file = folder.Write("a.yaml", "\xEF\xBB\xBF# note\r\n\r\na: 1\r\nb: |\r\n  x\r\n  y\r\nc: text\r\n");
  EXPECT_EQ(Recipe::Load(file, {}).values().dump(), R"({"a":1,"b":"x\ny\n","c":"text"})");
}

TEST(Recipe, ReadsLoneCarriageReturnsAndUtf16) {
  const TempFolder folder;
  std::string wide = "\xFF\xFE";
  for (const char letter : std::string("a: |\r\n  x\r\n  y\r\n")) wide += {letter, '\0'};
  for (const std::string& text : {std::string("# note\ra: |\r  x\r  y\r"), wide}) {
    EXPECT_EQ(Recipe::Load(folder.Write("a.yaml", text), {}).values().dump(), R"({"a":"x\ny\n"})");
  }
}

TEST(Recipe, NamesTheLineOfBadYaml) {
  EXPECT_THAT(ErrorOf("a: 1\nb: 2\na: 3"), AllOf(HasSubstr("config:3"), HasSubstr("twice")));
  EXPECT_THAT(ErrorOf("a: 1\nb: *nowhere"), HasSubstr("config:2"));
  EXPECT_THAT(ErrorOf("a:\n\tb: 1"), AllOf(HasSubstr("config:2"), HasSubstr(R"("\tb: 1")")));
  EXPECT_THAT(ErrorOf("a: \"open\nb: 2\n"), HasSubstr("quote is not closed"));
  EXPECT_THAT(ErrorOf("a: !!python/object:os.system x"), HasSubstr("tag"));
  EXPECT_THAT(ErrorOf("a: 1\n---\nb: 2"), HasSubstr("first YAML document"));
  EXPECT_THAT(ErrorOf("a: caf\xE9"), HasSubstr("UTF-8"));
  EXPECT_THAT(ErrorOf("[1, 2]"), HasSubstr("map of sections"));
}

TEST(Recipe, RefusesWhatExpandsWithoutBound) {
  EXPECT_THAT(ErrorOf("k0: &k0 [1]\n" + Numbered("k#: &k# [*k@, *k@, *k@, *k@]", 30)), HasSubstr("more than 200000"));
  EXPECT_THAT(ErrorOf("k0: [1]\n" + Numbered("k#: ['${k@}', '${k@}', '${k@}']", 30)), HasSubstr("more than 200000"));
  EXPECT_THAT(ErrorOf("k0: text\n" + Numbered("k#: ${k@}${k@}", 60)), HasSubstr("MiB of text"));
  EXPECT_THAT(ErrorOf("a: &a [*a]"), HasSubstr("inside the value"));
  EXPECT_THAT(ErrorOf(Numbered("k#: 1", 1001)), HasSubstr("1000 keys"));
}

TEST(Recipe, RefusesDeepNesting) {
  const std::string nested = std::string(20000, '[') + std::string(20000, ']');
  std::string references;
  for (int i = 0; i < 20000; ++i) references += "${";
  EXPECT_THAT(ErrorOf("a: " + nested), HasSubstr("64 deep"));
  EXPECT_THAT(ErrorOf("a: 1", {"a=" + nested}), HasSubstr("64 deep"));
  EXPECT_THAT(ErrorOf("a: " + references), HasSubstr("64 deep"));
  EXPECT_THAT(ErrorOf(Numbered("k@: ${k#}", 500)), HasSubstr("64 deep"));
}

TEST(Recipe, RefusesBrokenInheritance) {
  const TempFolder folder;
  folder.Write("sub/b.yaml", "defaults: ../a.yaml");
  EXPECT_THAT(ErrorLoading(folder.Write("a.yaml", "defaults: sub/b.yaml")), HasSubstr("cycle"));
  EXPECT_THAT(ErrorLoading(folder.Write("c.yaml", "defaults: gone.yaml")),
              AllOf(HasSubstr("c.yaml"), HasSubstr("gone.yaml")));
  EXPECT_THAT(ErrorLoading(folder.Write("d.yaml", "defaults: [{a: b}]")), HasSubstr("list of paths"));
  EXPECT_THAT(ErrorLoading(folder.Write("e.yaml", std::string(5 << 20, '#'))), HasSubstr("4 MiB"));

  folder.Write("0", "a: 1");
  for (int i = 1; i <= 40; ++i) {
    folder.Write(std::to_string(i), "defaults: ['" + std::to_string(i - 1) + "', '" + std::to_string(i - 1) + "']");
  }
  EXPECT_THAT(ErrorLoading(folder.path() / "40"), HasSubstr("100 files"));
}

TEST(Recipe, ObeysTheOverrideMarkerAtAnyDepth) {
  const TempFolder folder;
  folder.Write("base.yaml", "a: {x: 1}\nb: {keep: 1, c: {x: 1}}");
  const auto file =
      folder.Write("child.yaml", "defaults: base.yaml\na: {_override_: true, y: 2}\nb: {c: {_override_: true, y: 2}}");
  EXPECT_EQ(Recipe::Load(file, {}).values().dump(), R"({"a":{"y":2},"b":{"keep":1,"c":{"y":2}}})");
}

TEST(Recipe, KnowsWhichFileWroteAValue) {
  const TempFolder folder;
  const auto base = folder.Write("base.yaml", "a: {x: 1, y: 1, z: 1, copy: '${.y}'}");
  const auto child = folder.Write("child.yaml", "defaults: base.yaml\na: {y: 2}");
  const Recipe recipe = Recipe::Load(child, {"a.z=3"});
  EXPECT_EQ(recipe.FileOf({"a", "x"}), base);
  EXPECT_EQ(recipe.FileOf({"a", "y"}), child);
  EXPECT_EQ(recipe.FileOf({"a", "copy"}), child);
  EXPECT_EQ(recipe.FileOf({"a", "z"}), "");
  EXPECT_EQ(Recipe::Load(child, {"a={x:5}"}).FileOf({"a", "z"}), base);
}

TEST(Recipe, ExplainsABadInterpolation) {
  EXPECT_THAT(ErrorOf("a: ${b.c}"), AllOf(HasSubstr("a (in config)"), HasSubstr("b.c")));
  EXPECT_THAT(ErrorOf("a: ${b}\nb: ${a}"), HasSubstr("cycle"));
  EXPECT_THAT(ErrorOf("a: ${a.b}"), HasSubstr("a.b"));
  EXPECT_THAT(ErrorOf("a: {b: '${a}'}"), HasSubstr("cycle"));
  EXPECT_THAT(ErrorOf("a: ???"), HasSubstr("a=VALUE"));
  EXPECT_THAT(ErrorOf("a: ${eval:1}"), HasSubstr("no resolver"));
  EXPECT_THAT(ErrorOf("a: ${div:1,0}"), HasSubstr("by 0"));
  EXPECT_THAT(ErrorOf("a: ${mul:9223372036854775807,2}"), HasSubstr("64 bits"));
  EXPECT_THAT(ErrorOf("a: ${oc.env:REINS_TEST_NEVER_SET}"), HasSubstr("REINS_TEST_NEVER_SET"));
}

TEST(Recipe, DoesArithmeticOnNumbersFromTheEnvironment) {
  EXPECT_EQ(Resolved("a: ${mul:${oc.env:REINS_TEST_NEVER_SET,8},2}"), R"({"a":16})");
}

TEST(Recipe, ExplainsABadOverride) {
  EXPECT_THAT(ErrorOf("a: 1", {"a"}), HasSubstr("key=value"));
  EXPECT_THAT(ErrorOf("a: 1", {"a=1,2"}), HasSubstr("brackets"));
  EXPECT_THAT(ErrorOf("a: 1", {"+a=2"}), HasSubstr("leave out the +"));
  EXPECT_THAT(ErrorOf("a: 1", {"~a=2"}), HasSubstr("it is 1"));
  EXPECT_THAT(ErrorOf("a: [1]", {"a.1=2"}), HasSubstr("a list of 1"));
  EXPECT_THAT(ErrorOf("a: 1", {"b.0=2"}), HasSubstr("no list at b"));
}

TEST(Recipe, AnOverrideInsideAReferenceLeavesItsTargetAlone) {
  EXPECT_EQ(Resolved("a: {x: 1, y: 1}\nb: ${a}", {"b.x=2"}), R"({"a":{"x":1,"y":1},"b":{"x":2,"y":1}})");
}

TEST(Recipe, AnOverrideNeedsNoQuotesForOrdinaryPaths) {
  EXPECT_EQ(Resolved("a: 1", {"a=/data/lr=1 (copy)/é.jsonl"}), R"({"a":"/data/lr=1 (copy)/é.jsonl"})");
}

rc::Gen<std::string> Jumble(const std::vector<std::string>& pieces) {
  return rc::gen::map(rc::gen::container<std::vector<std::string>>(rc::gen::elementOf(pieces)), [](const auto& words) {
    std::string text;
    for (const std::string& word : words) text += word;
    return text;
  });
}

const std::vector<std::string> kSyntax = {"${", "}",  "{",  "[", "]",    ":", ",", ".",  "\\", "'", "\"", " ",
                                          "\n", "\r", "\t", "a", "add:", "0", "1", "e",  "-",  "#", "&",  "*",
                                          "<<", "é",  "=",  "~", "null", "_", "x", "\1", "?",  "!", "|",  "\u2028"};

TEST(Recipe, AnyTextSurvivesBeingWrittenAndReadAgain) {
  EXPECT_TRUE(rc::check([] {
    const std::string text = *rc::gen::scale(0.2, Jumble(kSyntax));
    RC_PRE(text != "???");
    const Json written = {{"value", EscapeInterpolations(text)}, {"map", {{text, 1.0e-8}}}};
    const Json expected = {{"value", text}, {"map", {{text, 1.0e-8}}}};
    RC_ASSERT(Resolved(ToYaml(written)) == expected.dump());
    RC_ASSERT(Resolved(written.dump(2)) == expected.dump());
  }));
}

TEST(Recipe, TextIsSavedAsItIsOrRefused) {
  for (const std::string escape : {R"(\uFDD0)", R"(\uFDEF)", R"(\uFFFE)", R"(\uFFFF)", R"(\U0010FFFF)"}) {
    EXPECT_THAT(ErrorOf("a: \"" + escape + "\""), HasSubstr("is not a character"));
    EXPECT_THAT(ErrorOf("\"" + escape + "\": a"), HasSubstr("is not a character"));
  }
  const Json odd = {{"a", "\uFDCF\uFDF0\uFEFF\uFFFD\U0010FFFD\u0085\u00A0"},
                    {std::string(kMostNameBytes, '\1'), {{"b", 1}}}};
  EXPECT_EQ(Resolved(ToYaml(odd)), odd.dump());
}

// Any exception but an InputError fails the check.
TEST(Recipe, AnyInputIsReadOrRefused) {
  EXPECT_TRUE(rc::check([] {
    for (int i = 0; i < 20; ++i) {
      const std::string text = *rc::gen::scale(0.2, Jumble(kSyntax));
      ErrorOf(text);
      ErrorOf("a: {x: [1]}\nb: " + Json(text).dump());
      ErrorOf("a: {x: [1]}", {text});
      ErrorOf("a: {x: [1]}", {"a.x=" + text});
    }
  }));
}

}  // namespace
}  // namespace reins::config
