#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "data/messages.h"
#include "data/sets/stored_rows.h"

namespace reins {

// What a job asks of the rows of one entry.
struct RowRules {
  const DatasetConfig& entry;
  RowUse use;
  bool needs_answer;  // If not, the environment may read any field.
};

// The images that a row keeps apart from its messages.
struct ImageColumn {
  std::string field;
  std::vector<const Json*> values;
};

// Where that column may be, the likeliest first.
std::vector<std::string> ImageFields(const DatasetConfig& entry);

// The fields of one record of a data file. Whatever is wrong throws InputError, with the file, line and field.
// A `name` is a field's own or a path such as "answers.text.0". `field` is what an error calls a value.
class RowReader {
 public:
  RowReader(const RowRules& rules, const std::string& file, const Json& record, std::string_view text, int64_t line)
      : rules_(rules), file_(file), record_(record), text_(text), line_(line) {}

  const RowRules& rules() const { return rules_; }
  const DatasetConfig& entry() const { return rules_.entry; }
  const std::string& file() const { return file_; }

  const Json* Find(std::string_view name) const;
  // Null counts as absent.
  bool Has(std::string_view name) const;
  // `setting` is the entry's key that chooses the name, if one does.
  const Json& Field(const std::string& name, const char* setting = nullptr) const;
  const Json& Input() const { return Field(entry().input_key, InputSetting()); }
  const Json& Output() const { return Field(entry().output_key, OutputSetting()); }
  const char* InputSetting() const { return entry().key == "data" ? "problem_key" : "input_key"; }
  const char* OutputSetting() const { return entry().key == "data" ? "solution_key" : "output_key"; }

  // A string or a number.
  std::string Text(const Json& value, const std::string& field) const;
  std::string NonEmptyText(const Json& value, const std::string& field) const;

  // A list of messages that is not empty.
  Json Messages(const Json& value, const std::string& field) const;
  // The same, or text, which becomes one message of `role`.
  Json MessagesOrText(const Json& value, const std::string& field, const std::string& role) const;

  ImageColumn Images() const;

  // A row with its images and tools, and no answer yet. Some user message must say something.
  NewRow Question(Json messages, const std::string& field) const;
  NewRow Question(Json messages, const std::string& field, const ImageColumn& images) const;
  // With that as its ground truth, or as its one ending.
  NewRow Answered(NewRow row, const Json& answer, const std::string& field) const;
  // One of Row::endings. The last message must be the assistant's.
  std::string Ending(const Json& messages, const std::string& field) const;

  [[noreturn]] void Fail(const std::string& field, const std::string& problem) const;

 private:
  [[noreturn]] void FailRow(const std::string& problem) const;
  std::string Decimal(double value, const std::string& field) const;
  Json Message(const Json& value, const std::string& field) const;
  Json Parts(const Json& parts, const std::string& field) const;
  std::string Tools() const;

  const RowRules& rules_;
  const std::string& file_;
  const Json& record_;
  std::string_view text_;
  int64_t line_;
};

}  // namespace reins
