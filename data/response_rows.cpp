#include "data/response_rows.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/records.h"

namespace reins {
namespace {

constexpr const char* kMessagesField = "messages";

std::string Quoted(const std::string& field) { return "\"" + field + "\""; }

InputError BadRow(const DatasetConfig& entry, int64_t line, const std::string& problem) {
  return InputError(absl::StrCat(entry.data_path.string(), ":", line, ": ", problem));
}

class RowReader {
 public:
  RowReader(const DatasetConfig& entry, const Json& record, int64_t line)
      : entry_(entry), record_(record), line_(line) {}

  Row Read() const {
    // Naming an input_key is the way to pass over a messages column.
    const bool has_messages = record_.contains(kMessagesField) && !record_[kMessagesField].is_null() &&
                              (entry_.input_key == DatasetConfig().input_key || !record_.contains(entry_.input_key));
    const std::string field = has_messages ? kMessagesField : entry_.input_key;
    const Json& input = Field(field, "input_key");
    Json messages = input.is_array() || field == kMessagesField
                        ? Messages(input, field)
                        : Json::array({{{"role", "user"}, {"content", Text(input, field)}}});

    Row row{.line = line_};
    if (messages.back()["role"] == "assistant") {
      row.ground_truth = Text(messages.back()["content"], absl::StrCat(field, "[", messages.size() - 1, "].content"));
      messages.erase(messages.size() - 1);
    } else {
      row.ground_truth = Text(Field(entry_.output_key, "output_key"), entry_.output_key);
    }
    bool asks = false;
    for (const Json& message : messages) {
      asks = asks || (message["role"] == "user" && !message["content"].get_ref<const std::string&>().empty());
      absl::StrAppend(&row.roles, row.roles.empty() ? "" : ",", message["role"].get_ref<const std::string&>());
    }
    if (!asks) Fail(Quoted(field) + R"( has no question: no message with the role "user" and some content)");
    row.messages = messages.dump();
    return row;
  }

 private:
  [[noreturn]] void Fail(const std::string& problem) const { throw BadRow(entry_, line_, problem); }

  const Json& Field(const std::string& name, const char* setting) const {
    if (record_.contains(name)) return record_[name];
    constexpr size_t kMostListed = 20;
    std::vector<std::string> present;
    for (const auto& item : record_.items()) {
      if (present.size() < kMostListed) present.push_back(Quoted(item.key()));
    }
    Fail(absl::StrCat("there is no field ", Quoted(name), "; the row has ",
                      present.empty() ? "none" : absl::StrJoin(present, ", "), ". Add it, or name the right one in ",
                      entry_.key, ".", setting));
  }

  std::string Text(const Json& value, const std::string& field) const {
    if (value.is_number_integer()) return value.dump();
    if (value.is_number_float()) return Decimal(value.get<double>(), field);
    if (!value.is_string()) Fail(absl::StrCat(Quoted(field), " must be text or a number, not ", value.type_name()));
    const auto& text = value.get_ref<const std::string&>();
    if (absl::StripAsciiWhitespace(text).empty()) Fail(Quoted(field) + " is empty");
    return text;
  }

  // With no exponent, which a grader would not take as part of the number.
  std::string Decimal(double value, const std::string& field) const {
    if (std::abs(value) >= 0x1p53) Fail(Quoted(field) + " has too many digits for a JSON number; put it in quotes");
    std::array<char, 400> digits{};  // The smallest double has 324 places.
    return {digits.data(),
            std::to_chars(digits.data(), digits.data() + digits.size(), value, std::chars_format::fixed).ptr};
  }

  Json Messages(const Json& value, const std::string& field) const {
    if (!value.is_array() || value.empty()) {
      Fail(Quoted(field) + R"( must be a list such as [{"role": "user", "content": "What is 2 + 2?"}])");
    }
    Json messages = value;
    for (size_t i = 0; i < messages.size(); ++i) {
      Json& message = messages[i];
      const std::string place = absl::StrCat(field, "[", i, "]");
      if (!message.contains("role") || !message["role"].is_string() || !message.contains("content")) {
        Fail(Quoted(place) + R"( must have a "role" and a "content")");
      }
      if (!message["content"].is_string()) message["content"] = Text(message["content"], place + ".content");
    }
    return messages;
  }

  const DatasetConfig& entry_;
  const Json& record_;
  int64_t line_;
};

}  // namespace

std::vector<Row> ReadResponseRows(const DatasetConfig& entry) {
  if (!std::filesystem::exists(entry.data_path) || std::filesystem::is_directory(entry.data_path)) {
    throw ConfigError(entry.key + ".data_path",
                      "there is no file " + entry.data_path.string() + "; name a JSON Lines file on this machine");
  }
  std::vector<Row> rows;
  ReadRecords(entry.data_path, [&](const Json& record, std::string_view text, int64_t line) {
    rows.push_back(RowReader(entry, record, line).Read());
    rows.back().record = text;
  });
  if (rows.empty()) throw InputError(entry.data_path.string() + " has no rows");
  return rows;
}

std::vector<Row> ReadGsm8kRows(const DatasetConfig& entry) {
  constexpr std::string_view kMark = "####";
  std::vector<Row> rows = ReadResponseRows(entry);
  if (!entry.extract_answer) return rows;
  for (Row& row : rows) {
    const size_t mark = row.ground_truth.rfind(kMark);
    row.ground_truth.erase(0, mark == std::string::npos ? mark : mark + kMark.size());
    absl::StripAsciiWhitespace(&row.ground_truth);
    if (row.ground_truth.empty()) {
      throw BadRow(
          entry, row.line,
          absl::StrCat(Quoted(entry.output_key), " has no answer after ####. If it holds the answer alone, set ",
                       entry.key, ".extract_answer to false"));
    }
  }
  return rows;
}

}  // namespace reins
