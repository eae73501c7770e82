// What SFT, DPO and reward-model training ask of the groups, and what they report.

#include <absl/strings/str_format.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "algorithms/algorithm.h"
#include "algorithms/supervised/example_batch.h"
#include "tests/algorithms/fake_groups.h"
#include "tests/support/refusal.h"

namespace reins::testing {
namespace {

using ::testing::AllOf;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsSupersetOf;
using ::testing::Pair;
using Overrides = std::vector<std::string>;

// Its loss on a token is the digit that the token spells, and on a pair the chosen side's first digit.
class DigitLoss final : public TrainingGroup {
 public:
  explicit DigitLoss(bool pairs) : pairs_(pairs) {}

  Accumulated Evaluate(const Batch& batch, const Denominators& denominators) override {
    ++calls;
    double loss = 0;
    for (size_t i = 0; i < batch.samples.size(); i += pairs_ ? 2 : 1) {
      if (batch.per_sample.at(column::kSampleMask)[i] == 0) continue;
      const Tokens& tokens = batch.samples[i].tokens;
      for (size_t t = 0; t < (pairs_ ? 1 : tokens.size()); ++t) {
        loss += (tokens[t] - '0') / (pairs_ ? denominators.sequences / 2 : denominators.tokens);
      }
    }
    return {.metrics = {{"loss", loss}, {"accuracy", loss / 10}}};
  }

  std::vector<float> Score(const Batch& /*batch*/) override { return {}; }
  void BeginStep(const Denominators& /*denominators*/) override { ADD_FAILURE() << "a validation trains"; }
  Accumulated Accumulate(const Batch& /*batch*/) override { return {}; }
  Applied ApplyStep(const OptimizerRates& /*rates*/) override { return {}; }
  std::function<void()> BeginSave(const std::filesystem::path& /*folder*/, bool /*all*/) override { return {}; }
  void Load(const std::filesystem::path& /*folder*/) override {}
  Metrics Usage() override { return {}; }

  int calls = 0;

 private:
  bool pairs_;
};

std::string Reply(const std::string& question, const std::string& answer) {
  return absl::StrFormat("{\"input\": \"%s\", \"output\": \"%s\"}\n", question, answer);
}

std::string Choice(const std::string& chosen, const std::string& rejected) {
  return absl::StrFormat("{\"prompt\": \"Q\", \"chosen\": \"%s\", \"rejected\": \"%s\"}\n", chosen, rejected);
}

class Supervised : public ::testing::Test {
 protected:
  // Rows become their bare text.
  void Start(const std::string& name, const std::string& rows, Overrides overrides = {},
             TrainingGroup* policy = nullptr) {
    folder_.Write("rows.jsonl", rows);
    overrides.insert(overrides.end(),
                     {"policy.tokenizer.chat_template=null", "data.add_bos=false", "data.add_eos=false"});
    job_ = PrepareJob(folder_.SupervisedJob(name, overrides), [](const std::string& /*line*/) {});
    Groups groups = fake_.groups();
    if (policy != nullptr) groups.policy = policy;
    algorithm_ = FindAlgorithm(job_.config.algorithm).make(job_, groups);
    data_ = std::make_unique<DataCursor>(DataCursor::Settings{job_.data->TrainRows(), 2}, DataPosition{});
  }

  std::string ValidationOn(const std::string& format, const std::string& rows) const {
    return absl::StrFormat("data.validation={dataset_name:%s,data_path:%s}", format,
                           folder_.Write("validation.jsonl", rows).string());
  }

  Report Step(int64_t step = 1) { return algorithm_->Step(step, *data_, timings_).value_or(Report{}); }
  std::vector<Report> Validate() { return algorithm_->Validate(0, timings_); }
  const Batch& Trained() const { return fake_.updates.back().batch; }

  void ExpectPromisedMetrics(const Report& report) const {
    std::vector<std::string> names;
    names.reserve(report.metrics.size());
    for (const auto& [name, value] : report.metrics) names.push_back(name);
    const LoopSettings settings = FindAlgorithm(job_.config.algorithm).loop_settings(job_.config);
    EXPECT_THAT(names, ::testing::UnorderedElementsAreArray(settings.validation_metrics));
  }

  ByteModelFolder folder_;
  FakeGroups fake_;
  Timings timings_{fake_.clock};
  PreparedJob job_;
  std::unique_ptr<TrainingAlgorithm> algorithm_;
  std::unique_ptr<DataCursor> data_;
};

TEST_F(Supervised, SftTakesOneOptimizerStepOnTheReplies) {
  Start("sft", Reply("Qq", "123") + Reply("R", "4") + Reply("S", "5") + Reply("T", "6"),
        {"policy.optimizer.kwargs.lr=1",
         "policy.scheduler={name:torch.optim.lr_scheduler.LinearLR,kwargs:{start_factor:0.5,total_iters:2}}"});
  EXPECT_THAT(Step().metrics, IsSupersetOf({Pair("global_valid_toks", 4.0), Pair("num_valid_samples", 2.0),
                                            Pair("total_num_tokens", 7.0), Pair("lr", 0.5)}));
  EXPECT_EQ(fake_.calls, "update ");
  EXPECT_THAT(Trained().prompts, ElementsAre(BytesOf("Qq"), BytesOf("R")));
  EXPECT_EQ(Trained().samples[0].tokens, BytesOf("123"));
  EXPECT_EQ(Step(2).metrics.at("lr"), 0.75);
}

TEST_F(Supervised, DpoSharesTheQuestionAndARewardModelAllThatIsCommon) {
  const std::string rows = Choice("abc", "abd") + Choice("same", "same");
  Start("dpo", rows);
  EXPECT_THAT(Step().metrics, IsSupersetOf({Pair("num_valid_samples", 2.0), Pair("global_valid_seqs", 4.0)}));
  EXPECT_EQ(fake_.calls, "reference update ");
  EXPECT_THAT(Trained().prompts, ElementsAre(BytesOf("Q"), BytesOf("Q")));
  EXPECT_EQ(Trained().samples[1].tokens, BytesOf("abd"));
  EXPECT_THAT(Trained().per_token.at(column::kReferenceLogProb), Each(FakeGroups::kReferenceLogProb));

  Start("rm", rows);
  Step();
  EXPECT_EQ(fake_.calls, "reference update update ");
  EXPECT_THAT(Trained().prompts, ElementsAre(BytesOf("Qab"), BytesOf("Qsam")));
}

TEST_F(Supervised, ARowWhoseReplyWouldBeCutIsMaskedCountedAndNamed) {
  const std::string overlong = Reply(std::string(40, 'Q'), "12345");
  Start("sft", Reply("Q", "1") + overlong, {"data.max_input_seq_length=32"});
  const Report report = Step();
  EXPECT_THAT(report.metrics, IsSupersetOf({Pair("num_overlong_samples", 1.0), Pair("num_valid_samples", 1.0),
                                            Pair("global_valid_toks", 1.0)}));
  EXPECT_THAT(report.notice, HasSubstr("rows.jsonl:2 has 45 tokens"));
  EXPECT_THAT(Trained().per_sample.at(column::kSampleMask), ElementsAre(1, 0));
  EXPECT_EQ(Trained().prompts[1].size() + Trained().samples[1].tokens.size(), 2);

  EXPECT_THAT(Refusal([&] { Start("sft", overlong + overlong, {"data.max_input_seq_length=32"}); }),
              AllOf(HasSubstr("all 2 training conversations"), HasSubstr("The shortest has 45")));
}

TEST_F(Supervised, TheLastPartialValidationBatchCountsAsMuchAsItsTokens) {
  const std::string four = Reply("Q", "1") + Reply("Q", "1") + Reply("Q", "1") + Reply("Q", "1");
  DigitLoss model(/*pairs=*/false);
  const auto validate = [&](const std::string& last, const std::string& batches) {
    Start("sft", four,
          {"sft.val_at_start=true", "sft.val_global_batch_size=4", "sft.val_batches=" + batches,
           ValidationOn("ResponseDataset", four + Reply("Q", last))},
          &model);
    return Validate().at(0);
  };
  const Report report = validate("6", "-1");
  EXPECT_EQ(model.calls, 2);
  EXPECT_EQ(report.validation_set, "");
  EXPECT_THAT(report.metrics, IsSupersetOf({Pair("val_loss", 2.0), Pair("num_valid_samples", 5.0)}));
  ExpectPromisedMetrics(report);
  EXPECT_EQ(validate("6666", "2").metrics.at("val_loss"), 3.5);
  EXPECT_EQ(validate("6", "1").metrics.at("val_loss"), 1);
  EXPECT_EQ(validate(std::string(200, '6'), "2").metrics.at("val_loss"), 1);
}

TEST_F(Supervised, PairsAreValidatedSetBySetAndWeightedByPairs) {
  const std::string ranked =
      R"({"context": "Q", "completions": [{"rank": 2, "completion": "0"}, {"rank": 1, "completion": "9"}]})";
  for (const std::string name : {"dpo", "rm"}) {
    DigitLoss model(/*pairs=*/true);
    Start(name, Choice("1", "0") + Choice("1", "0"),
          {name + ".val_at_start=true", name + ".val_global_batch_size=2",
           ValidationOn("BinaryPreferenceDataset", Choice("1111", "0") + Choice("1", "0") + Choice("7", "0")),
           "data.val_data_paths.hard=" + folder_.Write("hard.jsonl", ranked).string()},
          &model);
    EXPECT_THAT(job_.data->ValidationSets(), ElementsAre("default", "hard"));
    const std::vector<Report> reports = Validate();
    ASSERT_EQ(reports.size(), 2);
    EXPECT_THAT(reports[0].metrics, IsSupersetOf({Pair("loss", 3.0), Pair("num_valid_samples", 3.0)}));
    EXPECT_EQ(reports[1].validation_set, "hard");
    EXPECT_EQ(reports[1].summary, "loss 9.0000  accuracy 90.0%  1 pairs");
    ExpectPromisedMetrics(reports[0]);
  }
}

Transcript AnyTranscript() {
  const size_t length = *rc::gen::inRange(2, 7);
  Transcript transcript{.tokens = *rc::gen::container<Tokens>(length, rc::gen::element(0, 0, 0, 1)),
                        .trained = *rc::gen::container<std::vector<bool>>(length, rc::gen::arbitrary<bool>())};
  transcript.trained.front() = false;
  transcript.trained.back() = true;
  return transcript;
}

TEST(PackExamples, KeepsEveryTokenAndMarkAndSharesAllThatItCan) {
  EXPECT_TRUE(rc::check([](bool last_token) {
    const std::vector<Example> pair{{.transcripts = {AnyTranscript(), AnyTranscript()}}};
    const std::vector<Transcript>& sides = pair[0].transcripts;
    const Batch batch = PackExamples(pair, last_token ? LossReads::kLastToken : LossReads::kTrainedTokens);
    bool could_share_more = batch.samples.at(0).tokens.at(0) == batch.samples.at(1).tokens.at(0);
    for (size_t i = 0; i < 2; ++i) {
      const Sample& sample = batch.samples[i];
      Tokens whole = batch.prompts.at(sample.prompt);
      RC_ASSERT(!whole.empty());
      std::vector<bool> trained(whole.size());
      const auto mask = batch.per_token.at(column::kTokenMask).begin() + batch.TokenOffsets()[i];
      for (int64_t t = 0; t < std::ssize(sample.tokens); ++t) trained.push_back(mask[t] != 0);
      whole.insert(whole.end(), sample.tokens.begin(), sample.tokens.end());
      RC_ASSERT(whole == sides[i].tokens);
      if (!last_token) RC_ASSERT(trained == sides[i].trained);
      RC_ASSERT(mask[std::ssize(sample.tokens) - 1] == 1);
      could_share_more = could_share_more && (last_token ? sample.tokens.size() > 1 : *mask == 0);
    }
    RC_ASSERT((batch.prompts.size() == 1) == (sides[0].tokens[0] == sides[1].tokens[0]));
    RC_ASSERT(!could_share_more);
  }));
}

}  // namespace
}  // namespace reins::testing
