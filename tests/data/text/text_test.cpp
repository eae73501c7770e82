// The contracts of data/text. Agreement with Hugging Face's libraries is tested in tests/parity.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>
#include <thread>

#include "base/error.h"
#include "data/text/chat_template.h"
#include "data/text/tokenizer.h"
#include "data/text/unicode.h"
#include "tests/support/files.h"

namespace reins {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// Ã and © spell the two bytes of é.
constexpr std::string_view kTokenizer = R"({
  "added_tokens": [{"id": 7, "content": "<s>", "special": true}, {"id": 8, "content": "</s>", "special": true},
                   {"id": 9, "content": "<think>"}],
  "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false},
  "decoder": {"type": "ByteLevel"},
  "model": {"type": "BPE", "vocab": {"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4, "Ã": 5, "©": 6},
            "merges": ["a b", "Ġ ab"]}
})";

class TextTest : public ::testing::Test {
 protected:
  Tokenizer Load(const std::string& patch = "{}") const {
    Json file = Json::parse(kTokenizer);
    file.merge_patch(Json::parse(patch));
    folder_.Write("tokenizer.json", file.dump());
    return Tokenizer::Load(folder_.path());
  }

  std::string Render(const std::string& source) const {
    return ChatTemplate::FromText(source, "chat.jinja", folder_.path()).Render(Json::array(), false);
  }

  std::string RenderOwn(const Json& variables = {}) const {
    return ChatTemplate::Load(folder_.path()).value().Render(Json::array(), false, variables);
  }

  testing::TempFolder folder_;
};

TEST_F(TextTest, ABosThatTheTemplateWritesIsTheOnlyOne) {
  folder_.Write("tokenizer_config.json", R"({"add_bos_token": true, "bos_token": {"content": "<s>"},
                                             "eos_token": "</s>", "chat_template": "{% set x = 1 %}{{ bos_token }}ab"})");
  const Tokenizer tokenizer = Load(R"({"post_processor": {"type": "TemplateProcessing"}})");
  EXPECT_THAT(tokenizer.Encode(RenderOwn()), ElementsAre(7, 3));
  EXPECT_EQ(tokenizer.bos_id(), 7);
  EXPECT_EQ(tokenizer.eos_token(), "</s>");
}

TEST_F(TextTest, IdsBeyondTheTokenizerDecodeToNothing) {
  const Tokenizer tokenizer = Load();
  EXPECT_EQ(tokenizer.size(), 10);
  EXPECT_EQ(tokenizer.Decode({3, 14, -1, 4}), "ab ab");
  EXPECT_EQ(tokenizer.eos_id(), std::nullopt);
}

TEST_F(TextTest, ATokenMayBePartOfACharacter) {
  const Tokenizer tokenizer = Load();
  EXPECT_EQ(tokenizer.TokenBytes(5), "\xC3");
  EXPECT_EQ(tokenizer.Decode({5, 6, 5}), "é\uFFFD");
  EXPECT_EQ(tokenizer.Decode({7, 9, 0, 8}, SpecialTokens::kSkip), "<think>a");
  EXPECT_THAT([&] { tokenizer.Encode("ab\xC3"); }, ThrowsMessage<InputError>(HasSubstr("not UTF-8 at byte 3")));
}

TEST_F(TextTest, ThreadsShareATokenizer) {
  const Tokenizer tokenizer = Load();
  std::vector<std::jthread> threads;
  for (size_t words = 1; words <= 4; ++words) {
    threads.emplace_back([&, words] {
      const Tokens ids(words * 50, 4);
      for (int i = 0; i < 200; ++i) ASSERT_EQ(tokenizer.Encode(tokenizer.Decode(ids)), ids);
    });
  }
}

TEST_F(TextTest, WhatIsNotImplementedOrDamagedIsRefusedByName) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {R"({"model": {"type": "Unigram"}})", "Unigram"},
      {R"({"model": {"byte_fallback": true}})", "byte_fallback"},
      {R"({"model": {"dropout": 0.1}})", "dropout"},
      {R"({"model": {"merges": ["b a"]}})", "'b a'"},
      {R"({"model": {"merges": [["a"]]}})", "not a pair"},
      {R"({"model": {"vocab": {"a": 99999999999}}})", "99999999999"},
      {R"({"model": null})", "'model' not found"},
      {R"({"normalizer": {"type": "Sequence", "normalizers": [{"type": "Lowercase"}]}})", "Lowercase"},
      {R"({"pre_tokenizer": {"type": "Metaspace"}})", "Metaspace"},
      {R"({"pre_tokenizer": {"type": "Digits"}})", "without ByteLevel"},
      {R"({"pre_tokenizer": {"type": "Split", "pattern": {"String": " "}, "behavior": "Contiguous"}})", "Contiguous"},
      {R"({"pre_tokenizer": {"type": "Sequence", "pretokenizers": [
           {"type": "Split", "pattern": {"Regex": "\\h"}, "behavior": "Isolated"}, {"type": "ByteLevel"}]}})",
       "'\\h'"},
      {R"({"decoder": {"type": "WordPiece"}})", "WordPiece"},
      {R"({"x": )" + std::string(101, '[') + std::string(101, ']') + "}", "nested"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { Load(test.first); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("tokenizer.json"), HasSubstr(test.second))));
  }
}

TEST_F(TextTest, AFileCutAnywhereIsAnInputError) {
  for (size_t size = 0; size < kTokenizer.size(); size += 7) {
    folder_.Write("tokenizer.json", kTokenizer.substr(0, size));
    EXPECT_THROW(Tokenizer::Load(folder_.path()), InputError);
  }
}

TEST_F(TextTest, TemplatesAreFoundInTransformersOrder) {
  EXPECT_FALSE(ChatTemplate::Load(folder_.path()));
  folder_.Write("tokenizer_config.json", R"({"chat_template": [{"name": "tool_use", "template": "tools"},
                                                               {"name": "default", "template": "config"}]})");
  EXPECT_EQ(RenderOwn(), "config");
  EXPECT_EQ(RenderOwn({{"tools", Json::array()}}), "tools");
  folder_.Write("chat_template.json", R"({"chat_template": "json"})");
  EXPECT_EQ(RenderOwn(), "json");
  folder_.Write("chat_template.jinja", "\xEF\xBB\xBF{% if true %}\r\nfile\r\n{% endif %}\r\n");
  EXPECT_EQ(RenderOwn(), "file\n");
}

TEST_F(TextTest, ATemplateThatFailsNamesItsLine) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{{ 1 + }}", "expected an expression"},
      {"{% if true %}\nx", "'if' is never closed"},
      {"{% endfor %}", "out of place"},
      {"{% include 'x' %}", "'include' is not implemented"},
      {"{{ 1 | wordwrap }}", "'wordwrap' is not implemented"},
      {"{{ nobody.name }}", "'nobody' is undefined"},
      {"{{ [].append(1) }}", "has no 'append'"},
      {"{{ raise_exception('No system role') }}", "No system role"},
      {"{{ 'a\n", "never closed"},
      {"\xFF", "not UTF-8"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { Render("{# a\r\ncomment #}\n" + test.first); },
                ThrowsMessage<InputError>(AllOf(HasSubstr("chat.jinja, line 3: "), HasSubstr(test.second))));
  }
}

TEST_F(TextTest, RunawayTemplatesAreStopped) {
  const std::string repeat = "{% set n = namespace(x='ab') %}{% for i in range(9999) %}{% set n.x = ";
  std::string chain = "{{ 1";
  for (int i = 0; i < 10'000; ++i) chain += "+1";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "too deeply"},
      {"{% set r = range(99999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}", "too much work"},
      {"{% for a in range(99999) %}{{ 'x' * 99999 }}{% endfor %}", "64 MiB"},
      {"{{ [1] * 999999999999 }}", "64 MiB"},
      {repeat + "n.x + n.x %}{% endfor %}", "64 MiB"},
      {repeat + "[n.x, n.x] %}{% endfor %}", "64 MiB"},
      {repeat + "[n.x] %}{% endfor %}", "nested"},
      {"{{ " + std::string(10'000, '(') + " }}", "nested"},
      {chain + " }}", "chains"},
      {"{{ 9 ** 999999999999 }}", "64 bits"},
  };
  for (const auto& test : cases) {
    EXPECT_THAT([&] { Render(test.first); }, ThrowsMessage<InputError>(HasSubstr(test.second)));
  }
}

TEST(Unicode, RepairGivesUtf8AndKeepsWhatWasWhole) {
  EXPECT_TRUE(rc::check([](const std::string& bytes) {
    const std::string text = ReplaceBrokenUtf8(bytes);
    RC_ASSERT(FindBrokenUtf8(text) == std::string::npos);
    RC_ASSERT(text.starts_with(bytes.substr(0, FindBrokenUtf8(bytes))));
    RC_ASSERT(ToNfc(ToNfc(text)) == ToNfc(text));
  }));
}

}  // namespace
}  // namespace reins
