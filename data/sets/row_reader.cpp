#include "data/sets/row_reader.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <array>
#include <charconv>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/parse_json.h"
#include "data/files/json_text.h"
#include "data/sets/row_images.h"
#include "spec/config/data_source.h"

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
  if (!content.is_array() || content.empty()) return false;
  return IsImagePart(content[0]) || (content[0].contains("type") && content[0]["type"] == "text");
}

const Json* Member(const Json& value, std::string_view name) {
  if (value.is_array()) {
    size_t index = 0;
    return absl::SimpleAtoi({name.data(), name.size()}, &index) && index < value.size() ? &value[index] : nullptr;
  }
  if (!value.is_object()) return nullptr;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    if (key == name) return &member;
  }
  return nullptr;
}

// As a CSV file has it for a row with nothing there.
bool IsNothing(const Json* value) {
  return value == nullptr || value->is_null() || (value->is_string() && value->get_ref<const std::string&>().empty());
}

}  // namespace

std::vector<std::string> ImageFields(const DatasetConfig& entry) {
  const std::optional<std::string>& key = entry.source->image_key;
  if (!key) return {};
  return key->empty() ? std::vector<std::string>{"images", "image"} : std::vector{*key};
}

const Json* RowReader::Find(std::string_view name) const {
  const Json* value = Member(record_, name);
  if (value != nullptr || name.find('.') == std::string_view::npos) return value;
  value = &record_;
  for (size_t start = 0; value != nullptr && start <= name.size();) {
    const std::string_view step = name.substr(start, name.find('.', start) - start);
    value = Member(*value, step);
    start += step.size() + 1;
  }
  return value;
}

bool RowReader::Has(std::string_view name) const {
  const Json* value = Find(name);
  return value != nullptr && !value->is_null();
}

const Json& RowReader::Field(const std::string& name, const char* setting) const {
  if (const Json* value = Find(name)) return *value;
  constexpr size_t kMostListed = 20;
  constexpr size_t kLongestListed = 60;
  std::vector<std::string> present;
  for (const auto& item : record_.items()) {
    const bool opened = item.value().is_object() && !item.value().empty() && name.starts_with(item.key() + ".");
    if (opened) {
      for (const auto& inner : item.value().items()) present.push_back(item.key() + "." + inner.key());
    } else {
      present.push_back(item.key());
    }
  }
  present.resize(std::min(present.size(), kMostListed));
  for (std::string& key : present) key = key.size() > kLongestListed ? "..." : Quoted(key);
  FailRow(absl::StrCat("there is no field ", Quoted(name), "; the row has ",
                       present.empty() ? "none" : absl::StrJoin(present, ", "), ". Add it, or name the right ",
                       setting == nullptr ? "format" : "one", " in ", entry().key, ".",
                       setting == nullptr ? "dataset_name" : setting));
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
  const Json* written_role = Member(value, "role");
  if (written_role == nullptr || !written_role->is_string()) Fail(field, kShape);
  const std::string role = UsualSpelling(written_role->get_ref<const std::string&>());
  Json message = Json::object();
  auto& members = message.get_ref<Json::object_t&>();
  members.reserve(value.size() + 1);
  bool calls_tools = false;
  for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) {
    // Tables give each message the keys of all, and templates ask whether a key is there.
    if (member.is_null() || (key == "tool_calls" && member.empty())) continue;
    if (key == "tool_calls" && !member.is_array()) Fail(field + ".tool_calls", "must be a list");
    calls_tools = calls_tools || key == "tool_calls";
    members.emplace_back(key, key == "role" ? Json(role) : member);
  }

  Json& content = message["content"];
  if (content.is_null()) {
    if (role != "assistant" || !calls_tools) Fail(field, kShape);
  } else if (content.is_structured() && (role == "tool" || role == "ipython") && !IsListOfParts(content)) {
    return message;  // A tool's result is data, which the template prints in its own way.
  } else if (content.is_array()) {
    content = Parts(content, field + ".content");
  } else if (!content.is_string()) {
    content = Text(content, field + ".content");
  }
  return message;
}

// One text, unless there are images among them.
Json RowReader::Parts(const Json& parts, const std::string& field) const {
  Json kept = Json::array();
  std::vector<std::string> texts;
  for (size_t i = 0; i < parts.size(); ++i) {
    if (IsImagePart(parts[i])) {
      if (entry().source->image_key) kept.push_back(parts[i]);
      continue;
    }
    const Json* text = Member(parts[i], "text");
    if (text == nullptr || !text->is_string()) {
      Fail(absl::StrCat(field, "[", i, "]"), R"(must be text, such as {"type": "text", "text": "Hello"}, or an image)");
    }
    kept.push_back(TextPartOf(texts.emplace_back(text->get<std::string>())));
  }
  return kept.size() > texts.size() ? kept : Json(absl::StrJoin(texts, "\n"));
}

Json RowReader::MessagesOrText(const Json& value, const std::string& field, const std::string& role) const {
  if (value.is_array()) return Messages(value, field);
  return ListOf(MessageOf(role, role == "user" ? NonEmptyText(value, field) : Text(value, field)));
}

ImageColumn RowReader::Images() const {
  for (std::string& name : ImageFields(entry())) {
    if (!entry().source->image_key->empty()) Field(name, "image_key");
    const Json* value = Find(name);
    if (IsNothing(value)) continue;
    if (!value->is_array()) return {std::move(name), {value}};
    ImageColumn column{std::move(name)};
    for (const Json& item : *value) column.values.push_back(&item);
    return column;
  }
  return {};
}

// Tables cannot hold tools whose parameters differ in type, so people store them as JSON text.
std::string RowReader::Tools() const {
  const Json* value = entry().tool_key ? Find(*entry().tool_key) : nullptr;
  if (IsNothing(value)) return "";
  const std::string& field = *entry().tool_key;
  const auto parsed = [&](const Json& item, char opening) {
    if (!item.is_string() || !item.get_ref<const std::string&>().starts_with(opening)) return item;
    return ParseJson(item.get_ref<const std::string&>(), absl::StrCat(file_, ":", line_, ": ", Quoted(field)));
  };
  Json tools = parsed(*value, '[');
  if (!tools.is_array()) {
    Fail(field, absl::StrCat("must be a list of tools, not ", tools.type_name(), ". If it holds something else, set ",
                             entry().key, ".tool_key to null"));
  }
  for (Json& tool : tools) tool = parsed(tool, '{');
  return tools.empty() ? "" : JsonText(tools);
}

NewRow RowReader::Question(Json messages, const std::string& field) const {
  return Question(std::move(messages), field, Images());
}

NewRow RowReader::Question(Json messages, const std::string& field, const ImageColumn& images) const {
  NewRow row;
  row.line = line_;
  bool asks = false;
  bool shows = !images.values.empty();
  for (const Json& message : messages) {
    const Json& content = *Member(message, "content");
    asks = asks || (RoleOf(message) == "user" && !IsNothing(&content));
    shows = shows || HasImageParts(content);
    row.roles.append(row.roles.empty() ? "" : ",").append(RoleOf(message));
  }
  if (!asks) Fail(field, R"(has no question: no message with the role "user" and some content)");
  if (shows) TakeImages(*this, images, field, messages, row);
  row.messages = JsonText(messages);
  row.tools = Tools();
  if (rules_.use != RowUse::kGrading) return row;
  if (shows) {
    row.record = JsonText(WithoutImageData(record_));
  } else {
    row.record = text_.empty() ? JsonText(record_) : std::string(text_);
  }
  return row;
}

NewRow RowReader::Answered(NewRow row, const Json& answer, const std::string& field) const {
  if (rules_.use != RowUse::kGrading) {
    row.endings.push_back(Ending(MessagesOrText(answer, field, "assistant"), field));
  } else if (rules_.needs_answer) {
    row.ground_truth = NonEmptyText(answer, field);
  } else if (!answer.is_null()) {
    row.ground_truth = answer.is_string() || answer.is_number() ? Text(answer, field) : JsonText(answer);
  }
  return row;
}

std::string RowReader::Ending(const Json& messages, const std::string& field) const {
  if (const std::string& role = RoleOf(messages.back()); role != "assistant") {
    Fail(field, R"(must end with a message whose role is "assistant", not )" + JsonText(role));
  }
  for (const Json& message : messages) {
    if (HasImageParts(*Member(message, "content")))
      Fail(field, "has an image in its answer; only a prompt can have one");
  }
  return JsonText(messages);
}

void RowReader::Fail(const std::string& field, const std::string& problem) const {
  FailRow(Quoted(field) + " " + problem);
}

void RowReader::FailRow(const std::string& problem) const {
  throw InputError(absl::StrCat(file_, ":", line_, ": ", problem));
}

}  // namespace reins
