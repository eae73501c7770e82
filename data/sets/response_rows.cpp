#include "data/sets/response_rows.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/sets/row_reader.h"

namespace reins {
namespace {

constexpr const char* kMessagesField = "messages";

// A conversation that ends with its answer, and the fields that they came from.
struct Exchange {
  Json messages;
  std::string field;
  std::string answer_field;
};

Exchange InOneField(Json messages, const std::string& field) {
  std::string answer_field = absl::StrCat(field, "[", messages.size() - 1, "].content");
  return {.messages = std::move(messages), .field = field, .answer_field = std::move(answer_field)};
}

Exchange ReadExchange(const DatasetConfig& entry, const RowReader& reader) {
  // Naming an input_key is the way to pass over a messages column.
  const bool has_messages =
      reader.Has(kMessagesField) && (entry.input_key == DatasetConfig().input_key || !reader.Has(entry.input_key));
  const std::string field = has_messages ? kMessagesField : entry.input_key;
  const Json& input = reader.Field(field, entry.key == "data" ? "problem_key" : "input_key");
  Json messages = field == kMessagesField ? reader.Messages(input, field) : reader.MessagesOrText(input, field, "user");
  if (messages.back()["role"] == "assistant") return InOneField(std::move(messages), field);

  const Json& output = reader.Field(entry.output_key, entry.key == "data" ? "solution_key" : "output_key");
  messages.push_back({{"role", "assistant"}, {"content", reader.Text(output, entry.output_key)}});
  return {.messages = std::move(messages), .field = field, .answer_field = entry.output_key};
}

Row ToRow(Exchange exchange, const DatasetConfig& entry, RowUse use, const RowReader& reader) {
  REINS_CHECK(use != RowUse::kPreference);
  const Json ending = Json::array({std::move(exchange.messages.back())});
  exchange.messages.erase(exchange.messages.size() - 1);
  std::string ending_text = reader.Ending(ending, exchange.field);
  Row row = reader.Question(exchange.messages, exchange.field);
  if (use == RowUse::kGrading) {
    row.ground_truth = reader.NonEmptyText(ending[0]["content"], exchange.answer_field);
    row.record = reader.text();
    return row;
  }
  row.endings.push_back(std::move(ending_text));
  if (entry.tool_key && reader.Has(*entry.tool_key)) {
    const Json& tools = reader.Field(*entry.tool_key);
    if (!tools.is_array())
      reader.Fail(*entry.tool_key, absl::StrCat("must be a list of tools, not ", tools.type_name()));
    if (!tools.empty()) row.tools = tools.dump();
  }
  return row;
}

void KeepFinalAnswer(Exchange& exchange, const DatasetConfig& entry, const RowReader& reader) {
  constexpr std::string_view kMark = "####";
  Json& content = exchange.messages.back()["content"];
  std::string answer = reader.Text(content, exchange.answer_field);
  const size_t mark = answer.rfind(kMark);
  answer.erase(0, mark == std::string::npos ? mark : mark + kMark.size());
  absl::StripAsciiWhitespace(&answer);
  if (answer.empty()) {
    reader.Fail(exchange.answer_field, absl::StrCat("has no answer after ####. If it holds the answer alone, set ",
                                                    entry.key, ".extract_answer to false"));
  }
  content = answer;
}

}  // namespace

std::vector<Row> ReadResponseRows(const DatasetConfig& entry, RowUse use) {
  return ReadRows(entry,
                  [&](const RowReader& reader) { return ToRow(ReadExchange(entry, reader), entry, use, reader); });
}

std::vector<Row> ReadGsm8kRows(const DatasetConfig& entry, RowUse use) {
  return ReadRows(entry, [&](const RowReader& reader) {
    Exchange exchange = ReadExchange(entry, reader);
    if (entry.extract_answer) KeepFinalAnswer(exchange, entry, reader);
    return ToRow(std::move(exchange), entry, use, reader);
  });
}

std::vector<Row> ReadOpenAiRows(const DatasetConfig& entry, RowUse use) {
  return ReadRows(entry, [&](const RowReader& reader) {
    Exchange exchange =
        InOneField(reader.Messages(reader.Field(entry.chat_key, "chat_key"), entry.chat_key), entry.chat_key);
    Json& messages = exchange.messages;
    std::optional<std::string> system = messages.front()["role"] == "system" ? std::nullopt : entry.system_prompt;
    if (entry.system_key && reader.Has(*entry.system_key)) {
      system = reader.Text(reader.Field(*entry.system_key), *entry.system_key);
    }
    if (system) messages.insert(messages.begin(), Json{{"role", "system"}, {"content", *system}});
    return ToRow(std::move(exchange), entry, use, reader);
  });
}

}  // namespace reins
