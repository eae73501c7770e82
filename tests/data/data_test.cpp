#include <absl/strings/escaping.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <numeric>
#include <set>
#include <sstream>

#include "base/files.h"
#include "data/files/json_text.h"
#include "data/files/records.h"
#include "data/models/model.h"
#include "data/prompt_source.h"
#include "data/sets/dataset.h"
#include "data/shuffle.h"
#include "spec/sliding_board.h"
#include "tests/data/byte_model.h"
#include "tests/support/refusal.h"

namespace reins::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Overrides = std::vector<std::string>;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr const char* kRow = R"({"input": "Q", "output": "1"})";

std::vector<std::shared_ptr<const Row>> All(const Dataset& rows) {
  std::vector<int64_t> indices(rows.size());
  std::iota(indices.begin(), indices.end(), 0);
  return rows.At(indices);
}

Prompt PromptAt(const std::unique_ptr<PromptSource>& prompts, int64_t index = 0) {
  return prompts->At(std::span(&index, 1)).front();
}

std::vector<std::string> Truths(const Dataset& rows) {
  std::vector<std::string> truths;
  for (const auto& row : All(rows)) truths.push_back(row->ground_truth);
  return truths;
}

class Data : public ::testing::Test {
 protected:
  JobData Open(const std::string& rows, const Overrides& overrides = {}) const {
    folder_.Write("rows.jsonl", rows);
    return OpenData(folder_.Job(overrides));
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
  for (int64_t i = 0; i < rows.size(); ++i) EXPECT_EQ(rows.At(i)->record, clean.At(i)->record);
  EXPECT_EQ(rows.At(1)->line, 4);
}

TEST_F(Data, NumericAnswersBecomePlainDecimals) {
  std::string rows;
  for (const char* number : {"72", "-3", "72.0", "0.00001", "1e6", "18446744073709551615"}) {
    absl::StrAppendFormat(&rows, "{\"input\": \"Q\", \"output\": %s}\n", number);
  }
  EXPECT_THAT(Truths(Open(rows).train), ElementsAre("72", "-3", "72", "0.00001", "1000000", "18446744073709551615"));
}

TEST_F(Data, ABadRowIsNamedByFileLineAndField) {
  const Cases cases{
      {R"({"Input": "Q", "output": "1"})", R"(no field "input"; the row has "Input", "output")"},
      {R"({"input": "Q"})", "data.train.output_key"},
      {R"({"input": "Q", "output": null})", R"("output" must be text or a number, not null)"},
      {R"({"input": " ", "output": "1"})", R"("input" is empty)"},
      {R"({"input": "Q", "output": 123456789012345678901234567890})", "put it in quotes"},
      {R"({"input": "Q", "output": 1e999})", "not valid JSON"},
      {R"({"input": "Q", "output": "1")", "not valid JSON"},
      {"{\"input\": \"caf\xE9\", \"output\": \"1\"}", "UTF-8"},
      {R"([{"input": "Q", "output": "1"}])", "not an array"},
      {R"({"input": "Q", "output": NaN})", R"("output" must be text or a number, not null)"},
      {"{}\r{}", "not in CR"},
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
  EXPECT_THAT(RefusalOf(kRow, {"data.train.data_path=" + folder_.Write("a.xlsx", "a,b").string()}),
              HasSubstr("JSON Lines"));
  EXPECT_EQ(RefusalOf("", {"data.train.data_path=" + folder_.Write("A.JSONL", kRow).string()}), "");
}

TEST_F(Data, AConversationEndsWithItsAnswerOrTakesItFromTheOutputField) {
  const auto prompts = Prompts(
      R"({"messages": [{"role": "system", "content": "S"}, {"role": "user", "content": "Q"}, {"role": "assistant", "content": 4}]})"
      "\n"
      R"({"input": [{"role": "user", "content": "R"}], "output": "5"})");
  EXPECT_EQ(PromptAt(prompts, 0).text, "<|begin|>system: S\nuser: Q\nassistant: ");
  EXPECT_EQ(PromptAt(prompts, 0).row->ground_truth, "4");
  EXPECT_EQ(PromptAt(prompts, 1).text, "<|begin|>user: R\nassistant: ");
  EXPECT_EQ(PromptAt(prompts, 1).row->ground_truth, "5");
}

TEST_F(Data, AnAnswerBesideAConversationsOwnIsTakenIfItIsNamedAndRefusedAfterAPrompt) {
  const std::string chat = R"([{"role": "user", "content": "Q"}, {"role": "assistant", "content": "First"}])";
  const std::string solved = R"({"messages": )" + chat + R"(, "answer": "4"})";
  EXPECT_EQ(PromptAt(Prompts(solved)).row->ground_truth, "First");
  const Prompt named = PromptAt(Prompts(solved, {"data.train.output_key=answer"}));
  EXPECT_EQ(named.text, "<|begin|>user: Q\nassistant: ");
  EXPECT_EQ(named.row->ground_truth, "4");
  EXPECT_THAT(RefusalOf(R"({"prompt": )" + chat + R"(, "reward_model": {"ground_truth": "4"}})"),
              HasSubstr(R"(rows.jsonl:1: "prompt" ends with the assistant's message)"));
}

TEST_F(Data, AGroundTruthThatASpreadsheetMayHaveMeantOtherwiseIsRefused) {
  const auto refusal = [&](const std::string& content) {
    return RefusalOf("", {"data.train.data_path=" + folder_.Write("rows.csv", content).string()});
  };
  for (const auto& [rows, cause] : Cases{{"input;output\nQ;2,5", "2,5, whose comma may be a decimal sign"},
                                         {"input;output\nQ;-1.234,50 €", "decimal sign"},
                                         {"input;output\nQ;1,000", "decimal sign"},
                                         {"input;output\nQ;2,5\nQ;2.5", "decimal sign"},
                                         {"input\toutput\nQ\t2,5\nQ\t1.000", "decimal sign"},
                                         {"prompt,answer\nQ,\"2,5%\"", "decimal sign"},
                                         {"input;output\nQ;12.000", "may separate thousands"},
                                         {"input,output\nQ,(4)", "negative number"},
                                         {"input,output\nQ,\"(1,200.50)\"", "negative number"},
                                         {"input,output\nQ,4-", "negative number"}}) {
    EXPECT_THAT(refusal(rows), AllOf(HasSubstr("rows.csv:2: "), HasSubstr(cause))) << rows;
  }
  for (const char* rows :
       {"input;output;price\n2,5;2.5;2,5\nQ;0.125;(4)\nQ;(1,2);4-\nQ;2, 5;\nQ;1,2,3;\nQ;1.2500;",
        "input,output\nQ,\"1,000\"\nQ,12.000", "input,output\nQ,\"-2,1\"\nQ,1.25", "input,output\nQ,(4)\nQ,-3"}) {
    EXPECT_EQ(refusal(rows), "") << rows;
  }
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

TEST_F(Data, ValidationDoesNotFallBackOnTheTrainingSplit) {
  folder_.Write("set/train.jsonl", R"({"input": "Q", "output": "1", "question": "Q", "answer": "#### 1"})");
  for (const std::string name : {"gsm8k", "ResponseDataset"}) {
    const std::string entry = "{dataset_name:" + name + ",data_path:" + folder_.PathOf("set") + "}";
    Overrides overrides{"data.train=" + entry, "data.validation=" + entry};
    EXPECT_THAT(RefusalOf("", overrides), HasSubstr("data.validation.split: it is not set"));
    overrides.emplace_back("data.validation.split=train");
    EXPECT_THAT(Truths(Open("", overrides).validation), ElementsAre("1"));
  }
}

TEST_F(Data, ASplitIsSeededDisjointAndAddedToTheValidationEntries) {
  const std::string extra = folder_.Write("extra.jsonl", R"({"input": "Q", "output": "extra"})").string();
  const JobData data =
      Open(NumberedRows(50), {"data.train.split_validation_size=0.11",
                              "data.validation={dataset_name:ResponseDataset,repeat:2,data_path:" + extra + "}"});
  ASSERT_EQ(data.train.size(), 44);
  ASSERT_EQ(data.validation.size(), 6 + 2);
  EXPECT_EQ(data.validation.At(7)->ground_truth, "extra");
  std::set<std::string> all;
  for (const Dataset& rows : {data.train, data.validation}) {
    for (const auto& row : All(rows)) all.insert(row->ground_truth);
  }
  EXPECT_EQ(all.size(), 51);

  const auto held_out = [&](const std::string& seed) {
    return Truths(Open(NumberedRows(50), {"data.train.split_validation_size=6", "data.train.seed=" + seed}).validation);
  };
  EXPECT_EQ(held_out("1"), held_out("1"));
  EXPECT_NE(held_out("1"), held_out("2"));
  EXPECT_THAT(RefusalOf(NumberedRows(5), {"data.train.split_validation_size=5"}), HasSubstr("none of the 5 rows"));
}

// Checkpoints hold a position in this order, so it is the one that 0.1 had.
TEST_F(Data, HeldOutRowsAreTheStartOfASeededPermutationAndTheRestKeepTheirOrder) {
  EXPECT_TRUE(rc::check([&] {
    const int size = *rc::gen::inRange(2, 60);
    const int count = *rc::gen::inRange(1, size);
    const int seed = *rc::gen::inRange(0, 1000);
    const JobData data = Open(NumberedRows(size), {absl::StrFormat("data.train.split_validation_size=%d", count),
                                                   absl::StrFormat("data.train.seed=%d", seed), "data.train.repeat=2"});
    std::vector<int64_t> order = Permutation(size, SubKey(seed, 1));
    std::sort(order.begin() + count, order.end());
    std::vector<std::string> expected(size);
    std::ranges::transform(order, expected.begin(), [](int64_t row) { return std::to_string(row); });
    std::vector<std::string> train(expected.begin() + count, expected.end());
    train.insert(train.end(), expected.begin() + count, expected.end());
    expected.resize(count);
    RC_ASSERT(Truths(data.validation) == expected);
    RC_ASSERT(Truths(data.train) == train);
  }));
}

TEST_F(Data, TheFingerprintIsTheOneThatCheckpointsHold) {
  // The SHA-256 of 1:\x010:32:[{"role":"user","content":"Q0"}]0:1:0 and the like for the second row.
  EXPECT_EQ(Fingerprint(Open(NumberedRows(2)).train),
            "80d97658c66ed1c77d6de861c1e0469161f22667d3ce113116bfd8b75e80e331");
}

TEST_F(Data, RowsOfManyBlocksAndFilesAreReadInAnyOrder) {
  constexpr int kRows = 30000;  // Several windows of a file.
  const std::string more = folder_.Write("more.csv", "input,output\nQ,30000\n").string();
  const Dataset rows =
      Open(NumberedRows(kRows), {"data.train.data_path=[" + folder_.PathOf("rows.jsonl") + "," + more + "]"}).train;
  ASSERT_EQ(rows.size(), kRows + 1);
  std::vector<int64_t> order = Permutation(kRows + 1, 5);
  std::sort(order.begin(), order.begin() + (kRows * 9 / 10));
  const auto read = rows.At(order);
  for (size_t i = 0; i < order.size(); ++i) ASSERT_EQ(read[i]->ground_truth, std::to_string(order[i]));
  EXPECT_EQ(rows.At(kRows - 1)->line, kRows);
  EXPECT_EQ(rows.At(kRows)->Location(), more + ":2");
  EXPECT_THAT(RefusalOf(NumberedRows(kRows) + "{}\n" + NumberedRows(kRows) + "{"), HasSubstr("rows.jsonl:30001: "));
}

TEST_F(Data, ASampleIsSeededKeepsItsOrderAndIsSplitAfterwards) {
  const auto sample = [&](const std::string& more) {
    return Open(NumberedRows(9), {"data.train.max_samples=5", more});
  };
  const std::vector<std::string> five = Truths(sample("data.train.seed=42").train);
  EXPECT_EQ(std::set(five.begin(), five.end()).size(), 5);
  EXPECT_TRUE(std::ranges::is_sorted(five));
  EXPECT_NE(five, Truths(sample("data.train.seed=1").train));
  const JobData split = sample("data.train.split_validation_size=2");
  std::vector<std::string> both = Truths(split.train);
  std::ranges::copy(Truths(split.validation), std::back_inserter(both));
  EXPECT_THAT(both, ::testing::UnorderedElementsAreArray(five));
  EXPECT_EQ(sample("data.train.max_samples=99").train.size(), 9);
}

TEST_F(Data, ARowKeepsItsRecordAsOneLineOfJson) {
  for (const char* record : {kRow, R"({"a":1,"input":[{"role":"user","content":"Q"}],"output":1})",
                             R"({"input": "caf\u00e9 \"content\":", "output": 1})"}) {
    EXPECT_EQ(Open(record).train.At(0)->record, record);
  }
  const std::string long_record = absl::StrFormat(R"({"input": "%s", "output": 1})", std::string(5000, 'Q'));
  EXPECT_EQ(Open(long_record).train.At(0)->record, long_record);
  EXPECT_EQ(Open(R"({"input": "NaN \" NaN", "output": 1, "x": [NaN, -Infinity]})").train.At(0)->record,
            R"({"input":"NaN \" NaN","output":1,"x":[null,null]})");
}

TEST_F(Data, BadRowsCanBeSkippedUnlessMostAreBad) {
  const Overrides skip{"data.train.skip_bad_rows=true"};
  EXPECT_THAT(Truths(Open("{}\n" + NumberedRows(2), skip).train), ElementsAre("0", "1"));
  EXPECT_THAT(RefusalOf(NumberedRows(1) + "{}\n{}", skip), HasSubstr("rows.jsonl:2: there is no field"));
}

TEST_F(Data, ADottedKeyIsAFieldsOwnNameOrElseAPath) {
  const Overrides keys{"data.train.input_key=a.0.q", "data.train.output_key=r.truth"};
  EXPECT_THAT(Truths(Open(R"({"a": [{"q": "Q"}], "r": {"truth": 1}})"
                          "\n"
                          R"({"a.0.q": "Q", "r": {"truth": 1}, "r.truth": 2})",
                          keys)
                         .train),
              ElementsAre("1", "2"));
  EXPECT_THAT(RefusalOf(R"({"a": [{"q": "Q"}], "r": {"gold": 1}})", keys),
              HasSubstr(R"(no field "r.truth"; the row has "a", "r.gold")"));
}

TEST_F(Data, EachSetHasItsEnvironmentAndOnlySomeNeedAnswers) {
  const std::string free =
      folder_.Write("free.jsonl", R"({"prompt": "A poem", "topic": "rain"})"
                                  "\n"
                                  R"({"prompt": "Q", "reward_model": {"ground_truth": [1, "b"]}})");
  const auto entries = [&](const std::string& more) {
    return Overrides{"env.own.command=cat",
                     absl::StrFormat("data.train=[{dataset_name:ResponseDataset,data_path:%s},"
                                     "{dataset_name:ResponseDataset,env_name:own,data_path:%s%s}]",
                                     folder_.PathOf("rows.jsonl"), free, more)};
  };
  const Dataset rows = Open(kRow, entries("")).train;
  EXPECT_THAT(Truths(rows), ElementsAre("1", "", R"([1,"b"])"));
  EXPECT_EQ(rows.At(0)->source->env_name, "math");
  EXPECT_EQ(rows.At(1)->source->env_name, "own");
  EXPECT_EQ(Json::parse(rows.At(1)->record)["topic"], "rain");
  EXPECT_THAT(Refusal([&] { Open(kRow, entries(",output_key:anser")); }), HasSubstr(R"(an answer under "anser")"));
  EXPECT_THAT(RefusalOf(R"({"prompt": "A poem"})"), HasSubstr(R"(:1: there is no field "output")"));
}

// One grey pixel.
constexpr const char* kPng =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAAAAAA6fptVAAAACklEQVR4nGNoAAAAggCBd81ytgAAAABJRU5ErkJggg==";

TEST_F(Data, AnImageIsTheSameAsBytesAPathOrADataUriInAColumnOrAMessage) {
  std::string png;
  ASSERT_TRUE(absl::Base64Unescape(kPng, &png));
  folder_.Write("pictures/a.png", png);
  const auto with_image = [](const std::string& row) {
    return absl::StrReplaceAll(row, {{"URI", std::string("\"data:image/png;base64,") + kPng + "\""}, {"PNG", kPng}});
  };
  const auto in_parts = [](const char* part, const char* rest = "") {
    return absl::StrFormat(
        R"({"output": 1, "input": [{"role": "user", "content": [%s, {"type": "text", "text": "Q"}]}]%s})", part, rest);
  };
  std::set<std::string> fingerprints;
  for (const std::string& row : std::vector<std::string>{
           R"({"input": "Q", "output": 1, "image": "pictures/a.png"})",
           R"({"input": "Q", "output": 1, "image": {"bytes": "PNG", "path": "elsewhere.png"}})",
           R"({"input": "<image>Q", "output": 1, "images": [URI]})",
           in_parts(R"({"type": "image", "text": null})", R"(, "images": [{"bytes": null, "path": "pictures/a.png"}])"),
           in_parts(R"({"type": "image_url", "image_url": {"url": URI}})"),
           in_parts(R"({"type": "image", "image": "pictures/a.png"})", R"(, "image": URI)")}) {
    const Dataset rows = Open(with_image(row)).train;
    EXPECT_EQ(rows.At(0)->messages, R"([{"role":"user","content":[{"type":"image"},{"type":"text","text":"Q"}]}])");
    EXPECT_THAT(rows.At(0)->images, ElementsAre(::testing::Pointee(png))) << row;
    EXPECT_THAT(rows.At(0)->record, ::testing::Not(HasSubstr(kPng)));
    fingerprints.insert(Fingerprint(rows));
  }
  EXPECT_EQ(fingerprints.size(), 1);

  folder_.Write("cut.png", png.substr(0, 40));
  for (const auto& [row, cause] :
       Cases{{R"({"input": "<image> <image>", "output": 1, "images": [URI]})",
              R"(places for 2 images, but "images" has 1)"},
             {in_parts(R"({"type": "image"})"), "data.train.image_key"},
             {R"({"input": "Q", "output": 1, "image": "b.png"})", R"("image" names no file)"},
             {R"({"input": "Q", "output": 1, "image": "cut.png"})", R"("image" is)"},
             {R"({"input": "Q", "output": 1, "image": "https://example.invalid/a.png"})", "is a URL"}}) {
    const std::string text = with_image(row);
    EXPECT_THAT(Refusal([&] { Open(text); }), AllOf(HasSubstr("rows.jsonl:1: "), HasSubstr(cause)));
  }
  const std::string by_path = R"({"input": "Q", "output": 1, "image": "pictures/a.png"})";
  EXPECT_THAT(Open(by_path, {"data.train.image_key=null"}).train.At(0)->images, IsEmpty());
  const Dataset rows = Open(by_path).train;
  folder_.Write("pictures/a.png", png + "more");
  EXPECT_THAT(Refusal([&] { rows.At(0); }), HasSubstr("has changed since"));
}

TEST_F(Data, ThePuzzleTakesThePlaceOfInheritedDataAndShowsItsOwnBoard) {
  const Overrides recipe{"data.train={dataset_name:OpenMathInstruct-2,data_path:null}", "data.default.env_name=math",
                         "data.default.prompt_file=absent.txt", "env.sliding_puzzle_game.cfg.game_config.size=4"};
  const JobData data = Open("", recipe);
  std::set<int64_t> sides;
  for (int64_t i = 0; i < 50; ++i) {
    const auto row = data.train.At(i);
    const std::optional<SlidingBoard> board = SlidingBoard::FromJson(Json::parse(row->record)["board"]);
    ASSERT_TRUE(board && !board->Solved());
    EXPECT_THAT(Json::parse(row->messages)[0]["content"].get<std::string>(), HasSubstr(board->Picture()));
    EXPECT_EQ(row->source->env_name, "sliding_puzzle_game");
    sides.insert(board->side());
  }
  EXPECT_THAT(sides, ElementsAre(2, 3, 4));
  EXPECT_FALSE(data.validation.empty());
  const auto named = [&](const std::string& seed) {
    return Open("", {"data.train={dataset_name:sliding_puzzle,data_path:null,size:7,seed:" + seed + "}"}).train;
  };
  EXPECT_EQ(named("1").size(), 7);
  EXPECT_NE(Fingerprint(named("1")), Fingerprint(named("2")));
}

TEST_F(Data, PromptFilesWrapTheQuestionWhateverTheirLineEnds) {
  const auto prompts =
      Prompts(R"({"input": "{x} {}", "output": "1"})",
              {"data.train.prompt_file=" + folder_.Write("p.txt", "\xEF\xBB\xBFSolve {}\r\nin \\boxed{{}}").string(),
               "data.train.system_prompt_file=" + folder_.Write("s.txt", "Be {{brief}}\n").string()});
  EXPECT_EQ(PromptAt(prompts, 0).text,
            "<|begin|>system: Be {{brief}}\n\nuser: Solve {x} {}\nin \\boxed{}\nassistant: ");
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
  EXPECT_EQ(PromptAt(Prompts(kRow)).tokens, expected);
}

TEST_F(Data, APromptIsOverlongFromTheLimitOn) {
  EXPECT_FALSE(PromptAt(Prompts(kRow, {"data.max_input_seq_length=21"})).overlong);
  EXPECT_TRUE(PromptAt(Prompts(kRow, {"data.max_input_seq_length=20"})).overlong);
}

TEST_F(Data, TheChatTemplateCanBeReplaced) {
  const std::string file = folder_.Write("t.jinja", "{{ mood }} {{ messages[0].content }}").string();
  EXPECT_EQ(PromptAt(Prompts(kRow, {"policy.tokenizer.chat_template=null"})).text, "Q");
  EXPECT_EQ(PromptAt(Prompts(kRow, {"policy.tokenizer.chat_template='[{{ messages[0].content }}]'"})).text, "[Q]");
  EXPECT_EQ(PromptAt(Prompts(kRow, {"policy.tokenizer.chat_template=" + file,
                                    "policy.tokenizer.chat_template_kwargs.mood=calm"}))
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

JobData OpenGenerated(DataConfig data, Algorithm algorithm = Algorithm::kGrpo) {
  JobConfig job;
  job.algorithm = algorithm;
  job.data = std::move(data);
  return OpenData(job);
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
  for (const auto& row : All(data.train)) seen.insert(Solve(*row));
  for (const auto& row : All(data.validation)) EXPECT_FALSE(seen.contains(Solve(*row))) << row->record;
}

TEST(Arithmetic, QuestionsAreDistinctRightAndHeldOutInEitherOrder) {
  EXPECT_TRUE(rc::check([](uint64_t seed) {
    const int64_t size = *rc::gen::inRange(40, 100);
    const int64_t held_out = *rc::gen::inRange(1, 20);
    const ArithmeticConfig config{size, *rc::gen::element<std::string>("+", "-", "*", "+-*"), *rc::gen::inRange(-5, 2),
                                  15};
    const JobData data = OpenGenerated({.train = {Arithmetic(config, static_cast<double>(held_out), seed)}});
    ExpectUnseen(data);
    std::set<std::string> questions;
    for (const Dataset& rows : {data.train, data.validation}) {
      for (const auto& row : All(rows)) questions.insert(row->messages);
    }
    RC_ASSERT(std::ssize(questions) == size);
    RC_ASSERT(data.validation.size() == held_out || data.validation.size() == held_out - 1);
  }));
}

TEST(Arithmetic, ASeparateValidationEntryIsUnseenToo) {
  const JobData data =
      OpenGenerated({.train = {Arithmetic({300, "+", 0, 30})}, .validation = {Arithmetic({100, "+", 0, 30})}});
  EXPECT_EQ(data.validation.size(), 100);
  EXPECT_GT(data.train.size(), 200);
  ExpectUnseen(data);
}

TEST(Arithmetic, GivesEveryQuestionThereIsAndNoMore) {
  const auto open = [](const ArithmeticConfig& config) { return OpenGenerated({.train = {Arithmetic(config)}}).train; };
  EXPECT_EQ(open({1, "+", 12, 12}).At(0)->messages, R"([{"role":"user","content":"What is 12 + 12?"}])");
  EXPECT_EQ(open({155, "+-", 0, 9}).size(), 155);
  EXPECT_THAT(Refusal([&] { open({156, "+-", 0, 9}); }), HasSubstr("only 155 questions"));
  EXPECT_THAT(Refusal([&] { open({5, "+", -1'000'000'000, 0}); }), HasSubstr("would be negative"));
  for (const auto& row : All(open({50, "+-*", -1'000'000'000, 1'000'000'000}))) Solve(*row);
}

TEST(Arithmetic, ALargeSetHasEachOfItsRowsOnce) {
  const Dataset rows = OpenGenerated({.train = {Arithmetic({10'000, "+", 0, 99})}}).train;
  std::set<std::string> questions;
  for (const auto& row : All(rows)) questions.insert(row->messages);
  EXPECT_EQ(questions.size(), 10'000);
  EXPECT_EQ(rows.At(9'999)->line, 10'000);
}

TEST(Arithmetic, PairsChooseTheRightAnswerOverANearMiss) {
  const DataConfig config{.train = {Arithmetic({500, "+-", 0, 20})}};
  const Dataset questions = OpenGenerated(config).train;
  const Dataset pairs = OpenGenerated(config, Algorithm::kDpo).train;
  for (int64_t i = 0; i < questions.size(); ++i) {
    const auto answer = [&](size_t side) {
      return std::stoi(Json::parse(pairs.At(i)->endings.at(side))[0]["content"].get<std::string>());
    };
    EXPECT_EQ(answer(0), std::stoi(questions.At(i)->ground_truth));
    EXPECT_GE(answer(1), 0);
    EXPECT_THAT(std::abs(answer(1) - answer(0)), AllOf(::testing::Ge(1), ::testing::Le(10)));
  }
}

void ReadRecords(const std::filesystem::path& file, const RecordSink& sink) {
  const auto records = OpenRecords({file, *FormatOf(file)}, {.names = {"input", "output"}});
  while (const RecordBatch batch = records->Next()) batch(sink);
}

Json RecordsOf(const std::filesystem::path& file) {
  Json read = Json::array();
  ReadRecords(file, [&](const Json& record, std::string_view /*text*/, int64_t /*line*/) { read.push_back(record); });
  return read;
}

TEST(JsonArray, GivesItsItemsWhateverTheyHoldAndHoweverItIsIndented) {
  const TempFolder folder;
  EXPECT_TRUE(rc::check([&] {
    const auto text = rc::gen::container<std::string>(rc::gen::elementOf(std::string("[]{},:\"\\\n a\x01\x7F\t")));
    Json rows = Json::array();
    for (const std::string& value : *rc::gen::container<std::vector<std::string>>(text)) {
      rows.push_back({{value, Json::array({value, {{"n", 1}}})}});
    }
    Json read = Json::array();
    ReadRecords(folder.Write("rows.json", rows.dump(*rc::gen::inRange(-1, 3))),
                [&](const Json& record, std::string_view line, int64_t /*number*/) {
                  RC_ASSERT(line.find('\n') == std::string_view::npos);
                  if (!line.empty()) RC_ASSERT(Json::parse(line).dump() == record.dump());
                  RC_ASSERT(JsonText(record) == record.dump());
                  read.push_back(record);
                });
    RC_ASSERT(read.dump() == rows.dump());
  }));
}

TEST(JsonArray, KnowsTheLineOfEachItemAndOfEachFault) {
  const TempFolder folder;
  const auto lines_of = [&](const std::string& content) {
    std::vector<int64_t> lines;
    ReadRecords(folder.Write("rows.json", content),
                [&](const Json& /*record*/, std::string_view /*text*/, int64_t line) { lines.push_back(line); });
    return lines;
  };
  EXPECT_THAT(lines_of("\n[{},\n{\n},\n\n {}\n]\n"), ElementsAre(2, 3, 6));
  for (const auto& [content, cause] : Cases{{"[{},\n{}", "ends before the ]"},
                                            {"[{},\n{} {}]", "not valid JSON"},
                                            {"[{},\n,{}]", "not valid JSON"},
                                            {"[{},\n7]", "must hold a JSON object"},
                                            {"[{}]\n[{}]", "more after the array"},
                                            {"[{},\n" + std::string(1'000'000, '['), "at most 100 levels"}}) {
    const std::string& file = content;
    EXPECT_THAT(Refusal([&] { lines_of(file); }), AllOf(HasSubstr("rows.json:2: "), HasSubstr(cause)));
  }
}

TEST(Csv, GivesTheSameRowsHoweverPeopleSaveIt) {
  const TempFolder folder;
  const Json clean = Json::parse(R"([{"input": "a, \"b\"\nc", "output": "007"}, {"input": "d", "output": "2"}])");
  for (const char* content : {
           "input,output\n\"a, \"\"b\"\"\nc\",007\nd,2\n",
           "\xEF\xBB\xBFinput;output\r\n\"a, \"\"b\"\"\r\nc\";007\r\n;\r\n\r\nd;2",
           "Questions, of May\n\n Input \tOUTPUT\n\"a, \"\"b\"\"\nc\"\t007\nInput\tOUTPUT\nd\t2\n",
           "sep=|\n|input|output\n0|\"a, \"\"b\"\"\nc\"|007\n1|d|2\n",
           "input, output\r\"a, \"\"b\"\"\nc\", 007\rd, 2\r",
       }) {
    EXPECT_EQ(RecordsOf(folder.Write("rows.csv", content)), clean) << content;
  }
}

TEST(Csv, ReadsMessagesHoweverTheirJsonIsSpaced) {
  const TempFolder folder;
  const auto file = folder.Write("rows.csv", "input\n\" [\n  {\n    \"\"role\"\": \"\"user\"\"}]\"\n[{a}]\n[{\n");
  EXPECT_EQ(RecordsOf(file), Json::parse(R"([{"input": [{"role": "user"}]}, {"input": "[{a}]"}, {"input": "[{"}])"));
}

TEST(Csv, NamesTheLineOfWhatIsAmbiguous) {
  const TempFolder folder;
  for (const auto& [row, cause] : Cases{{"What is 1,000 + 1?,1001", "3 cells"},
                                        {"\"Q,1\nR,2", "never closed"},
                                        {"\"Say \"hi\"\",1", "after a closing quote"},
                                        {"caf\xE9,1", "UTF-8"},
                                        {"\"[{'role': 'user'}]\",1", "json.dumps"}}) {
    const auto file = folder.Write("rows.csv", "input,output\n\"two\nlines\",1\n" + row);
    EXPECT_THAT(Refusal([&] { RecordsOf(file); }), AllOf(HasSubstr("rows.csv:4: "), HasSubstr(cause)));
  }
}

TEST(Records, ARowPastTheLimitIsRefused) {
  const TempFolder folder;
  for (const auto& [name, start] :
       Cases{{"a.jsonl", "{\"a\": \""}, {"a.json", "[{\"a\": \""}, {"a.csv", "input\n\""}}) {
    const auto file = folder.Write(name, start + std::string(kMostRecordBytes + 9, 'x'));
    EXPECT_THAT(Refusal([&] { RecordsOf(file); }), HasSubstr("at most 64 MiB")) << name;
  }
}

TEST(Permutation, GivesEachOrderEquallyOften) {
  std::map<std::vector<int64_t>, int> counts;
  for (uint64_t key = 0; key < 6000; ++key) ++counts[Permutation(3, key)];
  ASSERT_EQ(counts.size(), 6);
  for (const auto& [order, count] : counts) EXPECT_NEAR(count, 1000, 120);  // Four standard deviations.
}

}  // namespace
}  // namespace reins::testing
