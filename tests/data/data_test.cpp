#include <absl/strings/str_format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <set>
#include <sstream>

#include "base/files.h"
#include "data/models/model.h"
#include "data/prompt_source.h"
#include "data/sets/dataset.h"
#include "data/shuffle.h"
#include "tests/data/byte_model.h"

namespace reins::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Overrides = std::vector<std::string>;

constexpr const char* kRow = R"({"input": "Q", "output": "1"})";

std::vector<std::string> Truths(const Dataset& rows) {
  std::vector<std::string> truths;
  for (const auto& row : rows) truths.push_back(row->ground_truth);
  return truths;
}

class Data : public ::testing::Test {
 protected:
  JobData Open(const std::string& rows, const Overrides& overrides = {}) const {
    folder_.Write("rows.jsonl", rows);
    return OpenData(folder_.Job(overrides).data);
  }

  std::string RefusalOf(const std::string& rows, const Overrides& overrides = {}) const {
    return Refusal([&] { Prompts(rows, overrides); });
  }

  std::unique_ptr<PromptSource> Prompts(const std::string& rows, const Overrides& overrides = {}) const {
    return MakeTextPrompts(Open(rows, overrides).train, OpenByteModel(overrides), folder_.Job(overrides));
  }

  Model OpenByteModel(const Overrides& overrides = {}) const {
    return OpenModel(folder_.Job(overrides), ModelFiles::kWithoutWeights);
  }

  static std::string NumberedRows(int count) {
    std::string rows;
    for (int i = 0; i < count; ++i) absl::StrAppendFormat(&rows, "{\"input\": \"Q%d\", \"output\": %d}\n", i, i);
    return rows;
  }

  ByteModelFolder folder_;
};

TEST_F(Data, ByteOrderMarksLineEndsAndBlankLinesChangeNothing) {
  const Dataset rows =
      Open("\xEF\xBB\xBF{\"input\":\"a\",\"output\":\"1\"}\r\n\r\n  \n{\"input\":\"b\",\"output\":\"2\"}").train;
  const Dataset clean = Open("{\"input\":\"a\",\"output\":\"1\"}\n{\"input\":\"b\",\"output\":\"2\"}\n").train;
  ASSERT_THAT(Truths(rows), ElementsAre("1", "2"));
  for (size_t i = 0; i < rows.size(); ++i) EXPECT_EQ(rows[i]->record, clean[i]->record);
  EXPECT_EQ(rows[1]->line, 4);
}

TEST_F(Data, NumericAnswersBecomePlainDecimals) {
  std::string rows;
  for (const char* number : {"72", "-3", "72.0", "0.00001", "1e6", "18446744073709551615"}) {
    absl::StrAppendFormat(&rows, "{\"input\": \"Q\", \"output\": %s}\n", number);
  }
  EXPECT_THAT(Truths(Open(rows).train), ElementsAre("72", "-3", "72", "0.00001", "1000000", "18446744073709551615"));
}

TEST_F(Data, ABadRowIsNamedByFileLineAndField) {
  const std::vector<std::pair<std::string, std::string>> cases{
      {R"({"Input": "Q", "output": "1"})", R"(no field "input"; the row has "Input", "output")"},
      {R"({"input": "Q"})", "data.train.output_key"},
      {R"({"input": "Q", "output": null})", R"("output" must be text or a number, not null)"},
      {R"({"input": " ", "output": "1"})", R"("input" is empty)"},
      {R"({"input": "Q", "output": 123456789012345678901234567890})", "put it in quotes"},
      {R"({"input": "Q", "output": 1e999})", "not valid JSON"},
      {R"({"input": "Q", "output": "1")", "not valid JSON"},
      {"{\"input\": \"caf\xE9\", \"output\": \"1\"}", "UTF-8"},
      {R"([{"input": "Q", "output": "1"}])", "not an array"},
      {"7", "must hold a JSON object"},
      {R"({"messages": "Q"})", R"("messages" must be a list)"},
      {R"({"messages": [{"from": "human"}]})", R"("messages[0]" must have a "role")"},
      {R"({"messages": [{"role": "assistant", "content": "1"}]})", "has no question"},
      {R"({"input": )" + std::string(1'000'000, '['), "at most 100 levels"},
  };
  for (const auto& [row, cause] : cases) {
    EXPECT_THAT(RefusalOf(std::string(kRow) + "\n" + row), AllOf(HasSubstr("rows.jsonl:2: "), HasSubstr(cause)));
  }
}

TEST_F(Data, AMissingEmptyOrForeignFileIsRefused) {
  EXPECT_THAT(RefusalOf("\n"), HasSubstr("rows.jsonl has no rows"));
  EXPECT_THAT(RefusalOf(kRow, {"data.train.data_path=absent.jsonl"}), HasSubstr("data.train.data_path: there is no"));
  EXPECT_THAT(RefusalOf(kRow, {"data.train.data_path=" + folder_.Write("a.csv", "a,b").string()}),
              HasSubstr("JSON Lines"));
  EXPECT_EQ(RefusalOf("", {"data.train.data_path=" + folder_.Write("A.JSONL", kRow).string()}), "");
}

TEST_F(Data, AConversationEndsWithItsAnswerOrTakesItFromTheOutputField) {
  const auto prompts = Prompts(
      R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": 4}]})"
      "\n"
      R"({"input": [{"role": "user", "content": "R"}], "output": "5"})");
  EXPECT_EQ(prompts->At(0).text, "<|begin|>system: S\nuser: Q\nassistant: ");
  EXPECT_EQ(prompts->At(0).row->ground_truth, "4");
  EXPECT_EQ(prompts->At(1).text, "<|begin|>user: R\nassistant: ");
  EXPECT_EQ(prompts->At(1).row->ground_truth, "5");
}

TEST_F(Data, Gsm8kKeepsWhatFollowsTheMark) {
  const std::string row = R"({"question": "Q", "answer": "So 1,200.\n#### 1,200 "})";
  const std::string gsm8k = "data.train.dataset_name=gsm8k";
  EXPECT_THAT(Truths(Open(row, {gsm8k}).train), ElementsAre("1,200"));
  EXPECT_THAT(Truths(Open(row, {gsm8k, "data.train.extract_answer=false"}).train),
              ElementsAre("So 1,200.\n#### 1,200 "));
  EXPECT_THAT(RefusalOf(R"({"question": "Q", "answer": "7"})", {gsm8k}),
              HasSubstr(":1: \"answer\" has no answer after"));
}

TEST_F(Data, Gsm8kTakesItsSplitFromAFolder) {
  folder_.Write("gsm8k/train.jsonl", R"({"question": "Q", "answer": "#### 1"})");
  folder_.Write("gsm8k/test.jsonl", R"({"question": "Q", "answer": "#### 2"})");
  const std::string entry = "{dataset_name:gsm8k,data_path:" + folder_.PathOf("gsm8k") + "}";
  const JobData data = Open("", {"data.train=" + entry, "data.validation=" + entry, "data.validation.split=test"});
  EXPECT_THAT(Truths(data.train), ElementsAre("1"));
  EXPECT_THAT(Truths(data.validation), ElementsAre("2"));
}

TEST_F(Data, ASplitIsSeededDisjointAndAddedToTheValidationEntries) {
  const std::string extra = folder_.Write("extra.jsonl", R"({"input": "Q", "output": "extra"})").string();
  const JobData data =
      Open(NumberedRows(50), {"data.train.split_validation_size=0.11",
                              "data.validation={dataset_name:ResponseDataset,repeat:2,data_path:" + extra + "}"});
  ASSERT_EQ(data.train.size(), 44);
  ASSERT_EQ(data.validation.size(), 6 + 2);
  EXPECT_EQ(data.validation.back()->ground_truth, "extra");
  std::set<std::string> all;
  for (const Dataset& rows : {data.train, data.validation}) {
    for (const auto& row : rows) all.insert(row->ground_truth);
  }
  EXPECT_EQ(all.size(), 51);

  const auto held_out = [&](const std::string& seed) {
    return Truths(Open(NumberedRows(50), {"data.train.split_validation_size=6", "data.train.seed=" + seed}).validation);
  };
  EXPECT_EQ(held_out("1"), held_out("1"));
  EXPECT_NE(held_out("1"), held_out("2"));
  EXPECT_THAT(RefusalOf(NumberedRows(5), {"data.train.split_validation_size=5"}), HasSubstr("none of the 5 rows"));
}

TEST_F(Data, PromptFilesWrapTheQuestionWhateverTheirLineEnds) {
  const auto prompts =
      Prompts(R"({"input": "{x} {}", "output": "1"})",
              {"data.train.prompt_file=" + folder_.Write("p.txt", "\xEF\xBB\xBFSolve {}\r\nin \\boxed{{}}").string(),
               "data.train.system_prompt_file=" + folder_.Write("s.txt", "Be {{brief}}\n").string()});
  EXPECT_EQ(prompts->At(0).text, "<|begin|>system: Be {{brief}}\n\nuser: Solve {x} {}\nin \\boxed{}\nassistant: ");
  EXPECT_THAT(RefusalOf(kRow, {"data.train.prompt_file=" + folder_.Write("p.txt", "caf\xE9 {}").string()}),
              HasSubstr("p.txt is not UTF-8"));
}

TEST(PromptFormat, TakesWhatPythonWouldAndNamesTheLineOfTheRest) {
  EXPECT_EQ(PromptFormat("{{{0}}} {0}", "p").Apply("Q"), "{Q} Q");
  for (const char* text : {"{}\n\\boxed{}", "\n{question}", "{}\n}", "{0}\n{}", "{}\n{0}", "{}\n{"}) {
    EXPECT_THAT(Refusal([&] { PromptFormat(text, "p"); }), HasSubstr("p:2: ")) << text;
  }
  EXPECT_THAT(Refusal([] { PromptFormat("\\boxed{{}}", "p"); }), HasSubstr("never see the question"));
}

TEST_F(Data, APromptHasOneBosThoughTokenizerAndTemplateBothOfferIt) {
  Tokens expected = BytesOf("user: Q\nassistant: ");
  expected.insert(expected.begin(), kBegin);
  EXPECT_EQ(Prompts(kRow)->At(0).tokens, expected);
}

TEST_F(Data, APromptIsOverlongFromTheLimitOn) {
  EXPECT_FALSE(Prompts(kRow, {"data.max_input_seq_length=21"})->At(0).overlong);
  EXPECT_TRUE(Prompts(kRow, {"data.max_input_seq_length=20"})->At(0).overlong);
}

TEST_F(Data, TheChatTemplateCanBeReplaced) {
  const std::string file = folder_.Write("t.jinja", "{{ mood }} {{ messages[0].content }}").string();
  EXPECT_EQ(Prompts(kRow, {"policy.tokenizer.chat_template=null"})->At(0).text, "Q");
  EXPECT_EQ(Prompts(kRow, {"policy.tokenizer.chat_template='[{{ messages[0].content }}]'"})->At(0).text, "[Q]");
  EXPECT_EQ(Prompts(kRow, {"policy.tokenizer.chat_template=" + file, "policy.tokenizer.chat_template_kwargs.mood=calm"})
                ->At(0)
                .text,
            "calm Q");
  folder_.Write("model/tokenizer_config.json", "{}");
  EXPECT_THAT(RefusalOf(kRow), HasSubstr("has no chat template. Set this to null"));
}

TEST_F(Data, ARowThatTheTemplateRefusesIsFoundAtTheStart) {
  folder_.Write("model/chat_template.jinja",
                "{% if messages[0].role == 'system' %}{{ raise_exception('No system') }}{% endif %}Q");
  EXPECT_THAT(
      RefusalOf(NumberedRows(9) +
                R"({"input": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}], "output": 1})"),
      AllOf(HasSubstr("rows.jsonl:10: "), HasSubstr("No system")));
}

TEST_F(Data, EveryEosIdStopsAResponse) {
  folder_.Write("model/generation_config.json", R"({"eos_token_id": [2, 7]})");
  EXPECT_THAT(OpenByteModel({"policy.hf_config_overrides.eos_token_id=9"}).stop_token_ids, ElementsAre(2, 7, 9, kEnd));
  EXPECT_THAT(OpenByteModel({"policy.generation.stop_token_ids=[5]"}).stop_token_ids, ElementsAre(5));
  EXPECT_THAT(OpenByteModel({"policy.generation.ignore_eos=true"}).stop_token_ids, IsEmpty());
}

TEST_F(Data, AJobThatDoesNotSuitItsModelIsRefused) {
  EXPECT_THAT(RefusalOf(kRow, {"policy.generation.stop_token_ids=[264]"}), HasSubstr("no id 264"));
  EXPECT_THAT(RefusalOf(kRow, {"policy.max_total_sequence_length=513"}), HasSubstr("the model's 512 positions"));
  EXPECT_THAT(RefusalOf(kRow, {"policy.hf_config_overrides.vocab_size=200"}), HasSubstr("has 258 ids"));
  EXPECT_THAT(RefusalOf(kRow, {"policy.model_name=" + folder_.PathOf("absent")}), HasSubstr("there is no folder"));
  Model model = OpenByteModel();
  EXPECT_THAT(Refusal([&] { FetchWeights(model); }), HasSubstr("safetensors"));
}

DatasetConfig Arithmetic(ArithmeticConfig config, double held_out = 0, uint64_t seed = 1) {
  return {.key = "data.train",
          .kind = DatasetKind::kArithmetic,
          .split_validation_size = held_out,
          .seed = seed,
          .arithmetic = std::move(config)};
}

// Reads the question back, as (sign, left, right) with the operands of + and * in order.
std::tuple<char, int64_t, int64_t> Solve(const Row& row) {
  std::string text = row.record.substr(row.record.find("What is ") + 8);
  std::erase_if(text, [](char c) { return c == '(' || c == ')'; });
  int64_t left = 0;
  char sign = 0;
  int64_t right = 0;
  std::istringstream(text) >> left >> sign >> right;
  const std::map<char, int64_t> answers{{'+', left + right}, {'-', left - right}, {'*', left * right}};
  EXPECT_EQ(row.ground_truth, std::to_string(answers.at(sign)));
  EXPECT_GE(answers.at(sign), 0);
  if (sign != '-' && left > right) std::swap(left, right);
  return {sign, left, right};
}

void ExpectUnseen(const JobData& data) {
  std::set<std::tuple<char, int64_t, int64_t>> seen;
  for (const auto& row : data.train) seen.insert(Solve(*row));
  for (const auto& row : data.validation) EXPECT_FALSE(seen.contains(Solve(*row))) << row->record;
}

TEST(Arithmetic, QuestionsAreDistinctRightAndHeldOutInEitherOrder) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    const int64_t size = *rc::gen::inRange(40, 100);
    const int64_t held_out = *rc::gen::inRange(1, 20);
    const ArithmeticConfig config{size, *rc::gen::element<std::string>("+", "-", "*", "+-*"), *rc::gen::inRange(-5, 2),
                                  15};
    const JobData data = OpenData({.train = {Arithmetic(config, static_cast<double>(held_out), seed)}});
    ExpectUnseen(data);
    std::set<std::string> questions;
    for (const Dataset& rows : {data.train, data.validation}) {
      for (const auto& row : rows) questions.insert(row->messages);
    }
    RC_ASSERT(std::ssize(questions) == size);
    RC_ASSERT(std::ssize(data.validation) == held_out || std::ssize(data.validation) == held_out - 1);
  }));
}

TEST(Arithmetic, ASeparateValidationEntryIsUnseenToo) {
  const JobData data =
      OpenData({.train = {Arithmetic({300, "+", 0, 30})}, .validation = {Arithmetic({100, "+", 0, 30})}});
  EXPECT_EQ(data.validation.size(), 100);
  EXPECT_GT(data.train.size(), 200);
  ExpectUnseen(data);
}

TEST(Arithmetic, GivesEveryQuestionThereIsAndNoMore) {
  const auto open = [](const ArithmeticConfig& config) { return OpenData({.train = {Arithmetic(config)}}).train; };
  EXPECT_EQ(open({1, "+", 12, 12}).at(0)->messages, R"([{"role":"user","content":"What is 12 + 12?"}])");
  EXPECT_EQ(open({155, "+-", 0, 9}).size(), 155);
  EXPECT_THAT(Refusal([&] { open({156, "+-", 0, 9}); }), HasSubstr("only 155 questions"));
  EXPECT_THAT(Refusal([&] { open({5, "+", -1'000'000'000, 0}); }), HasSubstr("would be negative"));
  for (const auto& row : open({50, "+-*", -1'000'000'000, 1'000'000'000})) Solve(*row);
}

TEST(Permutation, GivesEachOrderEquallyOften) {
  std::map<std::vector<int64_t>, int> counts;
  for (uint64_t key = 0; key < 6000; ++key) ++counts[Permutation(3, key)];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 120);  // Four standard deviations.
}

}  // namespace
}  // namespace reins::testing
