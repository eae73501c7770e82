#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "data/sets/dataset.h"

namespace reins {

// The fields of one record of a data file. Whatever is wrong throws InputError, with the file, line and field.
// `field` is the name or path by which an error calls a value.
class RowReader {
 public:
  RowReader(const DatasetConfig& entry, const Json& record, std::string_view text, int64_t line)
      : entry_(entry), record_(record), text_(text), line_(line) {}

  std::string_view text() const { return text_; }

  // Null counts as absent.
  bool Has(const std::string& name) const;
  // `setting` is the entry's key that chooses the name, if one does.
  const Json& Field(const std::string& name, const std::string& setting = "") const;

  // A string or a number.
  std::string Text(const Json& value, const std::string& field) const;
  std::string NonEmptyText(const Json& value, const std::string& field) const;

  // A list of messages that is not empty.
  Json Messages(const Json& value, const std::string& field) const;
  // The same, or text, which becomes one message of `role`.
  Json MessagesOrText(const Json& value, const std::string& field, const std::string& role) const;

  // A row with no answer yet. Some user message must say something.
  Row Question(const Json& messages, const std::string& field) const;
  // One of Row::endings. The last message must be the assistant's.
  std::string Ending(const Json& messages, const std::string& field) const;

  [[noreturn]] void Fail(const std::string& field, const std::string& problem) const;

 private:
  [[noreturn]] void FailRow(const std::string& problem) const;
  std::string Decimal(double value, const std::string& field) const;
  Json Message(const Json& value, const std::string& field) const;
  std::string JoinedParts(const Json& parts, const std::string& field) const;

  const DatasetConfig& entry_;
  const Json& record_;
  std::string_view text_;
  int64_t line_;
};

// A row for each record of the entry's data_path, which must have some.
std::vector<Row> ReadRows(const DatasetConfig& entry, const std::function<Row(const RowReader&)>& read);

}  // namespace reins
