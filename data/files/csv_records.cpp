#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>
#include <span>

#include "base/error.h"
#include "base/parse_json.h"
#include "data/files/file_buffer.h"
#include "data/files/formats.h"
#include "data/files/spreadsheet_numbers.h"

namespace reins {
namespace {

constexpr std::string_view kSeparators = ",;\t|";
constexpr int kMostTitleLines = 20;
constexpr size_t kMostColumns = 10000;
constexpr size_t kNone = std::string_view::npos;

struct Dialect {
  char separator = ',';
  bool spaced = false;  // A space follows each separator.
};

// One record, as RFC 4180 has it. A quote inside a cell that does not begin with one is text.
struct Cells {
  std::vector<std::string_view> cells;  // Each with its quotes.
  size_t length = 0;                    // With the line end.
  bool whole = false;                   // It has a line end.
  const char* fault = nullptr;

  void Scan(std::string_view text, const Dialect& dialect) {
    cells.clear();
    fault = nullptr;
    for (size_t at = 0;; ++at) {
      if (dialect.spaced && !cells.empty() && text.substr(at).starts_with(' ')) ++at;
      const size_t start = at;
      const bool quoted = text.substr(at).starts_with('"');
      while (text.substr(at).starts_with('"')) {
        at = text.find('"', at + 1);
        if (at == kNone) fault = "a quote is opened and never closed";
        at = at == kNone ? text.size() : at + 1;
      }
      const size_t closed = at;
      while (at < text.size() && text[at] != dialect.separator && text[at] != '\n' && text[at] != '\r') ++at;
      if (quoted && text.substr(closed, at - closed).find_first_not_of(' ') != kNone) {
        fault = R"(there is more after a closing quote; inside quotes, write each " as "")";
      }
      if (cells.size() <= kMostColumns) cells.push_back(text.substr(start, (quoted ? closed : at) - start));
      if (at < text.size() && text[at] == dialect.separator) continue;
      if (text.substr(at).starts_with("\r\n")) ++at;
      whole = at < text.size() && text.substr(at) != "\r";  // The rest of a line end may follow.
      length = std::min(at + 1, text.size());
      return;
    }
  }

  bool IsBlank() const {
    return std::ranges::all_of(cells, [](std::string_view cell) { return cell.find_first_not_of(" \t") == kNone; });
  }
};

std::string Unquoted(std::string_view cell) {
  if (cell.size() < 2 || cell.front() != '"') return std::string(cell);
  std::string text(cell.substr(1, cell.size() - 2));
  absl::StrReplaceAll({{"\"\"", "\""}, {"\r\n", "\n"}}, &text);
  return text;
}

std::string NameIn(std::string_view cell) { return std::string(absl::StripAsciiWhitespace(Unquoted(cell))); }

struct Header {
  Dialect dialect;
  std::vector<std::string> names;
  std::vector<std::string> fields;  // What records call them.
  std::vector<bool> wanted;
  size_t start = 0;
  size_t end = 0;

  bool IsRepeatedBy(const Cells& row) const {
    return std::ranges::equal(row.cells, names, [](std::string_view cell, const std::string& name) {
      return cell.size() < name.size() + 5 && NameIn(cell) == name;
    });
  }
};

// People type a header in any letter case.
void SpellAsWanted(std::vector<std::string>& names, const WantedFields& wanted) {
  for (const std::string& right : wanted.names) {
    const auto alike = [&](const std::string& name) { return absl::EqualsIgnoreCase(name, right); };
    if (std::ranges::count_if(names, alike) != 1) continue;
    std::string& name = *std::ranges::find_if(names, alike);
    if (std::ranges::count(wanted.names, name) == 0) name = right;
  }
}

// The first line that names the most of the wanted fields, or else the first with the most cells.
Header FindHeader(std::string_view text, const WantedFields& wanted) {
  Header best;
  std::pair<int64_t, size_t> best_score;
  for (const char separator : kSeparators) {
    Cells row;
    size_t start = 0;
    for (int line = 0; line <= kMostTitleLines && start < text.size(); start += row.length) {
      row.Scan(text.substr(start), {separator});
      if (row.IsBlank()) continue;
      ++line;
      const auto after_first = std::span(row.cells).subspan(1);
      Header header{{separator, std::ranges::all_of(after_first, [](auto cell) { return cell.starts_with(' '); })}};
      row.Scan(text.substr(start), header.dialect);
      for (const std::string_view cell : row.cells) header.names.push_back(NameIn(cell));
      const int64_t named = std::ranges::count_if(wanted.names, [&](const std::string& name) {
        return std::ranges::any_of(header.names, [&](const auto& own) { return absl::EqualsIgnoreCase(own, name); });
      });
      const std::pair score{named, named > 0 || line > 1 ? 1 : row.cells.size()};
      if (score <= best_score) continue;
      best_score = score;
      best = std::move(header);
      best.start = start;
      best.end = start + row.length;
    }
  }
  best.fields = best.names;
  SpellAsWanted(best.fields, wanted);
  for (const std::string& field : best.fields) best.wanted.push_back(std::ranges::count(wanted.names, field) > 0);
  return best;
}

// The quote around the first key of a text that begins like [{"role" or [{'content', however it is spaced; or else 0.
char QuoteOfMessages(absl::string_view text) {
  for (const char* opening : {"[", "{"}) {
    if (!absl::ConsumePrefix(&text, opening)) return 0;
    text = absl::StripLeadingAsciiWhitespace(text);
  }
  const absl::string_view key = absl::ClippedSubstr(text, 1);
  return absl::StartsWith(key, "role") || absl::StartsWith(key, "content") ? text.front() : '\0';
}

struct Table {
  std::string file;
  Header header;
  std::map<size_t, SpreadsheetNumbers> graded;  // By column.

  // Spreadsheets hold lists of messages as JSON. All else is text, so that 007 stays 007.
  Json ValueAt(size_t column, std::string_view cell) const {
    std::string text = Unquoted(cell);
    if (!header.wanted[column]) return text;
    const std::string& field = header.fields[column];
    const auto numbers = graded.find(column);
    if (const char* doubt = numbers == graded.end() ? nullptr : numbers->second.Doubt(text)) {
      throw InputError(absl::StrCat("\"", field, "\" is ", text, ", ", doubt,
                                    "; or save the rows as JSON Lines, whose answers are taken as they stand"));
    }
    const char quote = QuoteOfMessages(absl::StripLeadingAsciiWhitespace(text));
    if (quote == '\'') throw InputError(field + " holds messages as Python prints them; write them with json.dumps");
    return quote == '"' ? ParseJson(text, field) : Json(std::move(text));
  }
};

void ReadRows(std::string_view text, const Table& table, int64_t line, const RecordSink& sink) {
  const std::string& file = table.file;
  const Header& header = table.header;
  RequireUtf8(text, file, line);
  for (Cells row; !text.empty(); text.remove_prefix(row.length)) {
    row.Scan(text, header.dialect);
    const int64_t first = line;
    line += std::max<int64_t>(CountLineEnds(text.substr(0, row.length)), 1);
    if (row.fault != nullptr) FailAtLine(file, first, row.fault);
    if (row.IsBlank() || header.IsRepeatedBy(row)) continue;
    if (row.cells.size() != header.names.size()) {
      FailAtLine(file, first,
                 absl::StrCat("the row has ", row.cells.size(), " cells, and the header ", header.names.size(),
                              ". Put text that holds the separator or a line break in double quotes"));
    }
    Json record = Json::object();
    auto& fields = record.get_ref<Json::object_t&>();
    fields.reserve(row.cells.size());
    try {
      for (size_t i = 0; i < row.cells.size(); ++i) {
        const std::string& name = header.fields[i];
        if (!name.empty()) fields.emplace_back(name, table.ValueAt(i, row.cells[i]));
      }
    } catch (const InputError& error) {
      FailAtLine(file, first, error.what());
    }
    sink(record, "", first);
  }
}

class CsvFile final : public RecordFile {
 public:
  CsvFile(const std::filesystem::path& file, const WantedFields& wanted) : file_(file) {
    table_->file = file;
    table_->header = FindHeader(file_.bytes(), wanted);
    const Header& header = table_->header;
    RequireUtf8(file_.bytes().substr(0, header.end), file_.name(), 1);
    file_.Drop(header.start);
    if (header.names.size() > kMostColumns) file_.Fail(absl::StrCat("there are over ", kMostColumns, " columns"));
    std::set<std::string> seen;
    for (const std::string& name : header.names) {
      if (!name.empty() && !seen.insert(name).second) file_.Fail("two columns are named \"" + name + "\"; rename one");
    }
    file_.Drop(header.end - header.start);
    LearnNumbers(wanted.graded);
  }

  RecordBatch Next() override {
    if (file_.bytes().empty()) return nullptr;
    size_t end = 0;
    while ((end = EndOfWholeRows()) == 0) file_.Grow("Perhaps a quote is opened and never closed");
    RecordBatch batch = [text = std::string(file_.bytes().substr(0, end)), table = table_,
                         line = file_.line()](const RecordSink& sink) { ReadRows(text, *table, line, sink); };
    file_.Drop(end);
    return batch;
  }

 private:
  // From the rows in the window, so that a cell's reading does not depend on which batch is decoded first.
  void LearnNumbers(const std::vector<std::string>& graded) {
    const Header& header = table_->header;
    for (size_t i = 0; i < header.fields.size(); ++i) {
      if (std::ranges::count(graded, header.fields[i]) > 0) table_->graded.try_emplace(i, header.dialect.separator);
    }
    std::string_view text = file_.bytes();
    for (Cells row; !text.empty(); text.remove_prefix(row.length)) {
      row.Scan(text, header.dialect);
      for (auto& [column, numbers] : table_->graded) {
        if (column < row.cells.size()) numbers.LearnFrom(Unquoted(row.cells[column]));
      }
    }
  }

  size_t EndOfWholeRows() const {
    if (file_.reaches_the_end()) return file_.bytes().size();
    Cells row;
    for (size_t end = 0;; end += row.length) {
      row.Scan(file_.bytes().substr(end), table_->header.dialect);
      if (!row.whole) return end;
    }
  }

  FileBuffer file_;
  std::shared_ptr<Table> table_ = std::make_shared<Table>();
};

}  // namespace

std::unique_ptr<RecordFile> OpenCsv(const std::filesystem::path& file, const WantedFields& wanted) {
  return std::make_unique<CsvFile>(file, wanted);
}

}  // namespace reins
