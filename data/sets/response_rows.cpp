#include "data/sets/response_rows.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <array>
#include <nlohmann/json.hpp>
#include <span>

namespace reins {
namespace {

constexpr const char* kDefaultInput = "input";
constexpr const char* kDefaultOutput = "output";
constexpr const char* kMessagesField = "messages";
constexpr const char* kPromptField = "prompt";

// Turns the text of an answer into the part that counts.
using Extractor = std::string (*)(std::string answer, const std::string& field, const RowReader& reader);

// Where veRL's and TRL's files have the answer to a "prompt".
std::span<const char* const> AnswersToPrompts(RowUse use) {
  static constexpr std::array kTruths{"reward_model.ground_truth", "ground_truth", "answer", "solution"};
  static constexpr std::array kReplies{"completion", "response"};
  if (use == RowUse::kGrading) return kTruths;
  return kReplies;
}

bool MayReadPrompts(const DatasetConfig& entry) {
  return entry.input_key == kDefaultInput || entry.input_key == kPromptField;
}

std::string InputField(const RowReader& reader) {
  const std::string& key = reader.entry().input_key;
  // Naming an input_key is the way to pass over a messages column.
  if (reader.Has(kMessagesField) && (key == kDefaultInput || !reader.Has(key))) return kMessagesField;
  return key == kDefaultInput && reader.Find(key) == nullptr && reader.Has(kPromptField) ? kPromptField : key;
}

std::string OutputField(const RowReader& reader, const std::string& input_field) {
  const std::string& key = reader.entry().output_key;
  if (input_field != kPromptField || key != kDefaultOutput || reader.Find(key) != nullptr) return key;
  for (const char* name : AnswersToPrompts(reader.rules().use)) {
    if (reader.Find(name) != nullptr) return name;
  }
  return key;
}

NewRow FromConversation(Json messages, const std::string& field, const RowReader& reader, Extractor extract) {
  const std::string answer_field = absl::StrCat(field, "[", messages.size() - 1, "].content");
  Json last = ListOf(std::move(messages.back()));
  messages.erase(messages.size() - 1);
  Json& answer = last[0]["content"];
  if (extract != nullptr) answer = extract(reader.Text(answer, answer_field), answer_field, reader);
  std::string ending = reader.Ending(last, field);
  NewRow row = reader.Question(std::move(messages), field);
  if (reader.rules().use == RowUse::kGrading) return reader.Answered(std::move(row), answer, answer_field);
  row.endings.push_back(std::move(ending));
  return row;
}

// For a conversation that ends with a reply, in a row that may have an answer besides.
bool TakesThePlaceOfTheReply(const RowReader& reader, const std::string& field, const std::string& answer_field) {
  if (answer_field == field || !reader.Has(answer_field)) return false;
  if (field == kPromptField) {
    reader.Fail(field,
                absl::StrCat("ends with the assistant's message, and \"", answer_field, "\" holds an answer too. ",
                             "Reins does not continue a reply that is already begun; remove one of the two"));
  }
  return answer_field != kDefaultOutput;
}

NewRow ReadExchange(const RowReader& reader, Extractor extract) {
  const std::string field = InputField(reader);
  const Json& input = reader.Field(field, reader.InputSetting());
  Json messages = field == kMessagesField ? reader.Messages(input, field) : reader.MessagesOrText(input, field, "user");
  const std::string answer_field = OutputField(reader, field);
  if (RoleOf(messages.back()) == "assistant") {
    if (!TakesThePlaceOfTheReply(reader, field, answer_field)) {
      return FromConversation(std::move(messages), field, reader, extract);
    }
    messages.erase(messages.size() - 1);
  }

  NewRow row = reader.Question(std::move(messages), field);
  if (!reader.rules().needs_answer && !reader.Has(answer_field)) return row;
  const Json& answer = reader.Field(answer_field, reader.OutputSetting());
  if (extract == nullptr) return reader.Answered(std::move(row), answer, answer_field);
  return reader.Answered(std::move(row), extract(reader.Text(answer, answer_field), answer_field, reader),
                         answer_field);
}

std::string FinalAnswer(std::string answer, const std::string& field, const RowReader& reader) {
  constexpr std::string_view kMark = "####";
  const size_t mark = answer.rfind(kMark);
  answer.erase(0, mark == std::string::npos ? mark : mark + kMark.size());
  absl::StripAsciiWhitespace(&answer);
  if (answer.empty()) {
    reader.Fail(field, absl::StrCat("has no answer after ####. If it holds the answer alone, set ", reader.entry().key,
                                    ".extract_answer to false"));
  }
  return answer;
}

}  // namespace

std::vector<std::string> ResponseFields(const RowRules& rules) {
  const DatasetConfig& entry = rules.entry;
  std::vector<std::string> fields = AnswerFields(rules);
  fields.insert(fields.end(), {entry.input_key, kMessagesField});
  if (MayReadPrompts(entry)) fields.emplace_back(kPromptField);
  return fields;
}

std::vector<std::string> AnswerFields(const RowRules& rules) {
  std::vector<std::string> fields{rules.entry.output_key};
  if (MayReadPrompts(rules.entry) && rules.entry.output_key == kDefaultOutput) {
    std::ranges::copy(AnswersToPrompts(rules.use), std::back_inserter(fields));
  }
  return fields;
}

NewRow ReadResponseRow(const RowReader& reader) { return ReadExchange(reader, nullptr); }

NewRow ReadGsm8kRow(const RowReader& reader) {
  return ReadExchange(reader, reader.entry().extract_answer ? FinalAnswer : nullptr);
}

NewRow ReadOpenAiRow(const RowReader& reader) {
  const DatasetConfig& entry = reader.entry();
  Json messages = reader.Messages(reader.Field(entry.chat_key, "chat_key"), entry.chat_key);
  std::optional<std::string> system = RoleOf(messages.front()) == "system" ? std::nullopt : entry.system_prompt;
  if (entry.system_key && reader.Has(*entry.system_key)) {
    system = reader.Text(reader.Field(*entry.system_key), *entry.system_key);
  }
  if (system) messages.insert(messages.begin(), MessageOf("system", *system));
  return FromConversation(std::move(messages), entry.chat_key, reader, nullptr);
}

}  // namespace reins
