#include "data/sets/row_reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "data/sets/records.h"

namespace reins {
namespace {

std::string Quoted(const std::string& field) { return "\"" + field + "\""; }

// A template would take "Assistant" for some other role, and leave it out or untrained.
std::string UsualSpelling(const std::string& role) {
  for (const char* usual : {"system", "user", "assistant", "tool"}) {
    if (absl::EqualsIgnoreCase(role, usual)) return usual;
  }
  return role;
}

bool IsListOfParts(const Json& content) {
  return content.is_array() && !content.empty() && content[0].contains("type") && content[0]["type"] == "text";
}

}  // namespace

bool RowReader::Has(const std::string& name) const { return record_.contains(name) && !record_[name].is_null(); }

const Json& RowReader::Field(const std::string& name, const std::string& setting) const {
  if (record_.contains(name)) return record_[name];
  constexpr size_t kMostListed = 20;
  std::vector<std::string> present;
  for (const auto& item : record_.items()) {
    if (present.size() < kMostListed) present.push_back(Quoted(item.key()));
  }
  FailRow(absl::StrCat("there is no field ", Quoted(name), "; the row has ",
                       present.empty() ? "none" : absl::StrJoin(present, ", "), ". Add it, or name the right ",
                       setting.empty() ? "format" : "one", " in ", entry_.key, ".",
                       setting.empty() ? "dataset_name" : setting));
}

std::string RowReader::Text(const Json& value, const std::string& field) const {
  if (value.is_number_integer()) return value.dump();
  if (value.is_number_float()) return Decimal(value.get<double>(), field);
  if (!value.is_string()) Fail(field, absl::StrCat("must be text or a number, not ", value.type_name()));
  return value.get<std::string>();
}

std::string RowReader::NonEmptyText(const Json& value, const std::string& field) const {
  std::string text = Text(value, field);
  if (absl::StripAsciiWhitespace(text).empty()) Fail(field, "is empty");
  return text;
}

// With no exponent, which a grader would not take as part of the number.
std::string RowReader::Decimal(double value, const std::string& field) const {
  if (std::abs(value) >= 0x1p53) Fail(field, "has too many digits for a JSON number; put it in quotes");
  std::array<char, 400> digits{};  // The smallest double has 324 places.
  return {digits.data(),
          std::to_chars(digits.data(), digits.data() + digits.size(), value, std::chars_format::fixed).ptr};
}

Json RowReader::Messages(const Json& value, const std::string& field) const {
  if (!value.is_array() || value.empty()) {
    Fail(field, R"(must be a list such as [{"role": "user", "content": "What is 2 + 2?"}])");
  }
  Json messages = Json::array();
  for (const Json& item : value) messages.push_back(Message(item, absl::StrCat(field, "[", messages.size(), "]")));
  return messages;
}

Json RowReader::Message(const Json& value, const std::string& field) const {
  constexpr const char* kShape = R"(must have a "role" and a "content")";
  if (!value.contains("role") || !value["role"].is_string()) Fail(field, kShape);
  Json message = Json::object();
  for (const auto& [key, member] : value.items()) {
    // Tables give each message the keys of all, and templates ask whether a key is there.
    const bool filler = member.is_null() || (key == "tool_calls" && member.empty());
    if (!filler) message[key] = member;
  }
  const std::string role = UsualSpelling(message["role"].get<std::string>());
  message["role"] = role;
  if (message.contains("tool_calls") && !message["tool_calls"].is_array())
    Fail(field + ".tool_calls", "must be a list");

  Json& content = message["content"];
  if (content.is_null()) {
    if (role != "assistant" || !message.contains("tool_calls")) Fail(field, kShape);
  } else if (content.is_structured() && (role == "tool" || role == "ipython") && !IsListOfParts(content)) {
    return message;  // A tool's result is data, which the template prints in its own way.
  } else if (content.is_array()) {
    content = JoinedParts(content, field + ".content");
  } else if (!content.is_string()) {
    content = Text(content, field + ".content");
  }
  return message;
}

std::string RowReader::JoinedParts(const Json& parts, const std::string& field) const {
  std::vector<std::string> texts;
  for (const Json& part : parts) {
    const std::string place = absl::StrCat(field, "[", texts.size(), "]");
    if (!part.contains("text") || !part["text"].is_string()) {
      Fail(place, R"(must be text, such as {"type": "text", "text": "Hello"})");
    }
    texts.push_back(part["text"].get<std::string>());
  }
  return absl::StrJoin(texts, "\n");
}

Json RowReader::MessagesOrText(const Json& value, const std::string& field, const std::string& role) const {
  if (value.is_array()) return Messages(value, field);
  return Json::array({{{"role", role}, {"content", role == "user" ? NonEmptyText(value, field) : Text(value, field)}}});
}

Row RowReader::Question(const Json& messages, const std::string& field) const {
  Row row{.line = line_, .messages = messages.dump()};
  bool asks = false;
  for (const Json& message : messages) {
    asks = asks || (message["role"] == "user" && !message["content"].get_ref<const std::string&>().empty());
    absl::StrAppend(&row.roles, row.roles.empty() ? "" : ",", message["role"].get_ref<const std::string&>());
  }
  if (!asks) Fail(field, R"(has no question: no message with the role "user" and some content)");
  return row;
}

std::string RowReader::Ending(const Json& messages, const std::string& field) const {
  if (const Json& role = messages.back()["role"]; role != "assistant") {
    Fail(field, R"(must end with a message whose role is "assistant", not )" + role.dump());
  }
  return messages.dump();
}

void RowReader::Fail(const std::string& field, const std::string& problem) const {
  FailRow(Quoted(field) + " " + problem);
}

void RowReader::FailRow(const std::string& problem) const {
  throw InputError(absl::StrCat(entry_.data_path.string(), ":", line_, ": ", problem));
}

std::vector<Row> ReadRows(const DatasetConfig& entry, const std::function<Row(const RowReader&)>& read) {
  if (!std::filesystem::exists(entry.data_path) || std::filesystem::is_directory(entry.data_path)) {
    throw ConfigError(entry.key + ".data_path",
                      "there is no file " + entry.data_path.string() + "; name a JSON Lines file on this machine");
  }
  std::vector<Row> rows;
  ReadRecords(entry.data_path, [&](const Json& record, std::string_view text, int64_t line) {
    rows.push_back(read(RowReader(entry, record, text, line)));
  });
  if (rows.empty()) throw InputError(entry.data_path.string() + " has no rows");
  return rows;
}

}  // namespace reins
