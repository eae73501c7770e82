// Conversations and pairs: from a file's rows to marked tokens.

#include <absl/strings/str_replace.h>
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "base/files.h"
#include "data/example_source.h"
#include "tests/data/byte_model.h"
#include "tests/support/refusal.h"

namespace reins::testing {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Overrides = std::vector<std::string>;
using Cases = std::vector<std::pair<std::string, std::string>>;

constexpr const char* kRow = R"({"input": "Q", "output": "A"})";
constexpr const char* kPair = R"({"prompt": "Q", "chosen": "A", "rejected": "B"})";
constexpr const char* kOpenAi = "data.train.dataset_name=openai_format";
constexpr const char* kRanked = "data.train.dataset_name=PreferenceDataset";
constexpr const char* kNoHeaders = "data.add_generation_prompt=true";

// Messages of the user and the assistant in turn.
Json Turns(const std::vector<std::string>& contents) {
  Json messages = Json::array();
  for (const std::string& content : contents) {
    messages.push_back({{"role", messages.size() % 2 == 0 ? "user" : "assistant"}, {"content", content}});
  }
  return messages;
}

std::string Chat(const std::vector<std::string>& contents) { return Json{{"messages", Turns(contents)}}.dump(); }

// Trained runs are in [brackets], BOS is ^ and EOS is $.
std::string Show(const Transcript& transcript) {
  std::string text;
  bool open = false;
  for (size_t i = 0; i < transcript.tokens.size(); ++i) {
    if (transcript.trained[i] != open) text += open ? ']' : '[';
    open = transcript.trained[i];
    const TokenId id = transcript.tokens[i];
    text += id < kEnd ? static_cast<char>(id) : std::string_view("$^").at(id - kEnd);
  }
  return open ? text + ']' : text;
}

class Examples : public ::testing::Test {
 protected:
  ExampleSource Open(const std::string& algorithm, const std::string& rows, const Overrides& overrides = {}) const {
    folder_.Write("rows.jsonl", rows);
    const JobConfig job = folder_.SupervisedJob(algorithm, overrides);
    return {OpenData(job).train, OpenModel(job, ModelFiles::kWithoutWeights), job};
  }

  std::string Sft(const std::string& row, const Overrides& overrides = {}) const {
    return Show(Open("sft", row, overrides).At(0).transcripts.at(0));
  }

  std::string Dpo(const std::string& row, const Overrides& overrides = {}) const {
    const Example pair = Open("dpo", row, overrides).At(0);
    return Show(pair.transcripts.at(0)) + " > " + Show(pair.transcripts.at(1));
  }

  void UseTemplate(const std::string& source) const { folder_.Write("model/chat_template.jinja", source); }

  void EditTokenizer(const std::string& from, const std::string& to) const {
    const std::string file = ReadText(folder_.PathOf("model/tokenizer.json"));
    folder_.Write("model/tokenizer.json", absl::StrReplaceAll(file, {{from, to}}));
  }

  ByteModelFolder folder_;
};

TEST_F(Examples, TheAssistantsMessagesAreTrainedWithOrWithoutTheirHeaders) {
  const std::string chat = Chat({"Q", "A", "R", "B"});
  EXPECT_EQ(Sft(chat), "^user: Q\n[assistant: A\n]user: R\n[assistant: B\n$]");
  EXPECT_EQ(Sft(chat, {kNoHeaders}), "^user: Q\nassistant: [A\n]user: R\nassistant: [B\n$]");
  EXPECT_EQ(Sft(chat, {"sft.only_unmask_final=true"}), "^user: Q\nassistant: A\nuser: R\n[assistant: B\n$]");
}

TEST_F(Examples, BosAndEosAreAddedOnlyWhereMissing) {
  const std::string no_template = "policy.tokenizer.chat_template=null";
  EXPECT_EQ(Sft(kRow, {no_template}), "^Q[A$]");
  EXPECT_EQ(Sft(kRow, {no_template, "data.add_bos=false", "data.add_eos=false"}), "Q[A]");
  UseTemplate("{% set x = 1 %}{{ bos_token }}{% for m in messages %}{{ m.content ~ eos_token }}\n\n{% endfor %}");
  EXPECT_EQ(Sft(kRow), "^Q$\n\n[A$\n\n]");
  UseTemplate("{% for m in messages %}{{ m.content }}{% endfor %}{{ eos_token }}");
  EXPECT_EQ(Sft(Chat({"Q", "A", "R", "B"})), "^Q[A]R[B$]");
}

TEST_F(Examples, AnEosThatIsAlsoThePadTokenIsTrainedInTheReplyAndKeptInThePrompt) {
  folder_.Write("model/tokenizer_config.json", R"({"eos_token": "<|end|>", "pad_token": "<|end|>"})");
  EXPECT_EQ(Sft(Chat({"1<|end|>2", "56"}), {"policy.tokenizer.chat_template=null"}), "1$2[56$]");
}

TEST_F(Examples, PromptFilesWrapTheFirstQuestion) {
  EXPECT_EQ(Sft(Chat({"Q", "A", "R", "B"}),
                {"data.train.prompt_file=" + folder_.Write("p.txt", "<{}>").string(),
                 "data.train.system_prompt_file=" + folder_.Write("s.txt", "S").string(), kNoHeaders}),
            "^system: S\nuser: <Q>\nassistant: [A\n]user: R\nassistant: [B\n$]");
}

TEST_F(Examples, MessagesAreFoundHoweverTheTemplateGoesThroughThem) {
  for (const char* source : {
           "{% for m in messages[::-1] %}{% endfor %}{% for m in messages[0:] %}{{ m.content }};{% endfor %}",
           "{% for i in range(messages | length) %}{{ messages[i].content }};{% endfor %}",
           "{% macro all() %}{% for m in messages %}{{ m.content }};{% endfor %}{% endmacro %}{{ all() }}",
           "{% for m in messages[:-1] %}{{ m.content }};{% endfor %}{{ messages[-1].content }};",
           "{% for m in messages %}{% for n in messages if n == m %}{{ n.content }}{% endfor %};{% endfor %}",
       }) {
    UseTemplate(source);
    EXPECT_EQ(Sft(Chat({"Q", "A", "R", "B"})), "^Q;[A;]R;[B;$]") << source;
  }
  UseTemplate("{{ messages | reverse | map(attribute='content') | join }}");
  EXPECT_THAT(Refusal([&] { Sft(kRow); }), HasSubstr("rows.jsonl:1: cannot tell where the chat template writes"));
}

TEST_F(Examples, MarksStayInPlaceWhenTheTokenizerChangesTheText) {
  EditTokenizer(R"("decoder")", R"("normalizer": {"type": "NFC"}, "decoder")");
  EditTokenizer(R"("<|end|>", "special")", R"("<|end|>", "rstrip": true, "special")");
  EXPECT_EQ(Sft(Chat({"e\u0301e\u0301<|end|>", "  A\u212A", "e\u0301", "B"}), {"policy.tokenizer.chat_template=null"}),
            "^\u00e9\u00e9$[AK]\u00e9[B$]");
}

TEST_F(Examples, ALongConversationIsMarkedInOneRendering) {
  // Rendering each prefix of these would take minutes.
  const std::vector<std::string> contents(4000, "x");
  const Transcript transcript = Open("sft", Chat(contents)).At(0).transcripts.at(0);
  EXPECT_EQ(std::count(transcript.trained.begin(), transcript.trained.end(), true),
            (2000 * std::string("assistant: x\n").size()) + 1);
}

TEST_F(Examples, AConversationIsOverlongFromTheLimitOnAndAPairOnlyBeyondIt) {
  EXPECT_FALSE(Open("sft", kRow, {"data.max_input_seq_length=24"}).At(0).overlong);
  EXPECT_TRUE(Open("sft", kRow, {"data.max_input_seq_length=23"}).At(0).overlong);
  const std::string pair = R"({"prompt": "Q", "chosen": "", "rejected": "B"})";
  EXPECT_FALSE(Open("dpo", pair, {"data.max_input_seq_length=23"}).At(0).overlong);
  EXPECT_TRUE(Open("dpo", pair, {"data.max_input_seq_length=22"}).At(0).overlong);
}

TEST_F(Examples, Gsm8kGivesItsFinalAnswerOrAllOfIt) {
  const std::string row = R"({"question": "Q", "answer": "So #### 7"})";
  const Overrides gsm8k{"data.train.dataset_name=gsm8k", kNoHeaders};
  EXPECT_EQ(Sft(row, gsm8k), "^user: Q\nassistant: [7\n$]");
  EXPECT_THAT(Sft(row, {gsm8k[0], gsm8k[1], "data.train.extract_answer=false"}), HasSubstr("[So #### 7\n$]"));
}

TEST_F(Examples, OpenAiRowsBringSystemPromptsToolsAndCalls) {
  UseTemplate(
      "{{ tools | tojson if tools }}{% for m in messages %}{{ m.role[0] }}:{{ m.content }}"
      "{{ m.tool_calls | tojson if 'tool_calls' in m }} {% endfor %}");
  const std::string row = R"({"rules": "R", "kit": [1], "chat": [
      {"role": "User", "content": [{"type": "text", "text": "a"}, {"type": "text", "text": "b"}], "tool_calls": null},
      {"role": "assistant", "tool_calls": [2]}, {"role": "tool", "content": {"c": 3}},
      {"role": "ASSISTANT", "content": 4, "tool_calls": []}]})";
  Overrides keys{kOpenAi, "data.train.chat_key=chat", "data.train.system_prompt=D"};
  const std::string turns = "u:a\nb [a:None[2] ]t:{'c': 3} [a:4 $]";
  EXPECT_EQ(Sft("[" + row + "]", keys), "^s:D " + turns);
  keys.insert(keys.end(), {"data.train.system_key=rules", "data.train.tool_key=kit"});
  EXPECT_EQ(Sft("[" + row + "]", keys), "^[1]s:R " + turns);
}

TEST_F(Examples, EveryWayToWriteAPairGivesTheSameTokens) {
  const std::string expected = "^user: Q\n[assistant: A\n$] > ^user: Q\n[assistant: B\n$]";
  const Json a = Json::array({Turns({"Q", "A"})[1]});
  const Json b = Json::array({Turns({"Q", "B"})[1]});
  EXPECT_EQ(Dpo(kPair), expected);
  EXPECT_EQ(Dpo(Json{{"prompt", Turns({"Q"})}, {"chosen", a}, {"rejected", "B"}}.dump()), expected);
  EXPECT_EQ(Dpo(Json{{"prompt", "Q"}, {"chosen", Turns({"Q", "A"})}, {"rejected", Turns({"Q", "B"})}}.dump()),
            expected);
  EXPECT_EQ(Dpo(R"({"p": "Q", "c": "A", "r": "B"})",
                {"data.train.prompt_key=p", "data.train.chosen_key=c", "data.train.rejected_key=r"}),
            expected);
  const Json completions{{{"rank", 1}, {"completion", b}}, {{"rank", 0}, {"completion", a}}};
  EXPECT_EQ(Dpo(Json{{"context", Turns({"Q"})}, {"completions", completions}}.dump(), {kRanked}), expected);
}

TEST_F(Examples, APairTrainsOnlyItsFinalMessages) {
  EXPECT_EQ(Dpo(Json{{"prompt", Turns({"Q", "A", "R"})}, {"chosen", "B"}, {"rejected", "C"}}.dump(),
                {"policy.tokenizer.chat_template=null"}),
            "^QAR[B$] > ^QAR[C$]");
}

TEST_F(Examples, ABadRowIsNamedByFileLineAndField) {
  const auto expect = [&](const std::string& algorithm, const Overrides& overrides, const Cases& cases) {
    for (const auto& [row, cause] : cases) {
      const std::string rows = "\n" + row;
      EXPECT_THAT(Refusal([&] { Open(algorithm, rows, overrides); }),
                  AllOf(HasSubstr("rows.jsonl:2: "), HasSubstr(cause)));
    }
  };
  expect("sft", {kOpenAi},
         {{kRow, "data.train.chat_key"},
          {Chat({"Q", "A", "R"}), R"("messages" must end with a message whose role is "assistant")"},
          {R"({"messages": [{"role": "user", "content": null}]})", R"("messages[0]" must have a "role" and)"},
          {R"({"messages": [{"role": "user", "content": [{"type": "audio"}]}]})", "messages[0].content[0]"},
          {Json{{"messages", Turns({"Q", "A"})}, {"tools", "search"}}.dump(), R"("tools" must be a list)"}});
  expect("dpo", {},
         {{R"({"prompt": "Q", "chosen": "A"})", "data.train.rejected_key"},
          {R"({"chosen": "A", "rejected": "B"})", "data.train.prompt_key"},
          {R"({"prompt": "Q", "chosen": null, "rejected": "B"})", R"("chosen" must be text)"},
          {Json{{"chosen", Turns({"Q", "A"})}, {"rejected", Turns({"R", "B"})}}.dump(), "the same question"}});
  expect("rm", {kRanked},
         {{kPair, "data.train.dataset_name"},
          {R"({"context": "Q", "completions": [{"rank": 0, "completion": "A"}]})", "exactly two"},
          {R"({"context": "Q", "completions": [{"rank": "0", "completion": "A"}, 1]})", R"("completions[0]" must)"},
          {R"({"context": "Q", "completions": [{"rank": 0, "completion": "A"}, {"rank": 0.0, "completion": "B"}]})",
           "are tied"}});
}

TEST_F(Examples, TheFirstRowThatTheTemplateRefusesIsFoundAtTheStart) {
  UseTemplate("{% for m in messages %}{{ raise_exception('No!') if '!' in m.content }}{{ m.content }}{% endfor %}");
  std::string rows;
  for (int line = 1; line <= 100; ++line) rows += Chat({"Q", line >= 70 ? "!" : "A"}) + "\n";
  EXPECT_THAT(Refusal([&] { Open("sft", rows); }), AllOf(HasSubstr("rows.jsonl:70: "), HasSubstr("No!")));
  EXPECT_THAT(Refusal([&] { Open("sft", Chat({"Q", ""}), {"data.add_eos=false"}); }), HasSubstr("nothing of the"));
}

TEST_F(Examples, ManyAtOnceComeInTheOrderAskedFor) {
  std::string rows;
  for (int i = 0; i < 100; ++i) rows += Chat({"Q", std::to_string(i)}) + "\n";
  const ExampleSource source = Open("sft", rows);
  std::vector<int64_t> indices(100);
  std::iota(indices.rbegin(), indices.rend(), 0);
  const std::vector<Example> examples = source.At(indices);
  for (size_t i = 0; i < indices.size(); ++i) {
    EXPECT_EQ(examples.at(i).transcripts[0].tokens, source.At(indices[i]).transcripts[0].tokens);
  }
}

TEST_F(Examples, TheFingerprintFollowsWhatTheModelSees) {
  const auto of = [&](const std::string& rows, const Overrides& overrides = {}) {
    return Fingerprint(Open("dpo", rows, overrides).rows());
  };
  const std::string plain = of(kPair);
  const std::string other = R"({"prompt": "Q", "chosen": "B", "rejected": "A"})";
  EXPECT_EQ(plain, of("\xEF\xBB\xBF[\r\n{\"rejected\":\"B\",\r\n\"id\":7,\"chosen\":\"A\",\"prompt\":\"Q\"}]"));
  EXPECT_EQ(plain, of("", {"data.train.data_path=" + folder_.Write("moved.jsonl", kPair).string()}));
  EXPECT_NE(plain, of(other));
  EXPECT_NE(of(kPair + ("\n" + other)), of(other + "\n" + kPair));
  EXPECT_NE(plain, of(kPair, {"data.train.prompt_file=" + folder_.Write("p.txt", "{}?").string()}));
  EXPECT_NE(plain, of(kPair, {"data.train.system_prompt_file=" + folder_.Write("s.txt", "").string()}));
}

}  // namespace
}  // namespace reins::testing
