#include <absl/strings/str_cat.h>
#include <simdjson.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/parse_json.h"
#include "data/files/file_buffer.h"
#include "data/files/formats.h"

namespace reins {
namespace {

constexpr size_t kMostFields = 10000;  // Adding one takes time in proportion to those before it.
constexpr const char* kSpace = " \t\r\n";
constexpr std::array<std::string_view, 3> kNonNumbers{"NaN", "Infinity", "-Infinity"};

struct Extent {
  size_t length = 0;  // Up to the first comma or closing bracket that is outside every value, or else all of the text.
  size_t levels = 0;  // The deepest.
  size_t fields = 0;
  size_t commas = 0;
};

size_t ClosingQuote(std::string_view json, size_t opening) {
  for (size_t at = json.find('"', opening + 1); at != std::string_view::npos; at = json.find('"', at + 1)) {
    if ((at - json.find_last_not_of('\\', at - 1)) % 2 == 1) return at;
  }
  return json.size();
}

Extent Measure(std::string_view json) {
  Extent extent;
  size_t level = 0;
  for (size_t& at = extent.length; at < json.size(); ++at) {
    const char c = json[at];
    if (level == 0 && (c == ',' || c == ']')) return extent;
    if (c == '"') at = ClosingQuote(json, at);
    if (c == '[' || c == '{') extent.levels = std::max(extent.levels, ++level);
    if ((c == ']' || c == '}') && level > 0) --level;
    extent.fields += c == ':' ? 1 : 0;
    extent.commas += c == ',' ? 1 : 0;
  }
  extent.length = json.size();
  return extent;
}

// Python writes a missing number as NaN, which is no JSON. It becomes null, as it does from a table.
std::string WithoutNonNumbers(std::string_view json) {
  std::string mended;
  for (size_t at = 0; at < json.size();) {
    const std::string_view rest = json.substr(at);
    const auto* word = std::ranges::find_if(kNonNumbers, [&](std::string_view one) { return rest.starts_with(one); });
    const std::string_view plain = rest.substr(0, rest.starts_with('"') ? ClosingQuote(rest, 0) + 1 : 1);
    mended += word == kNonNumbers.end() ? plain : "null";
    at += word == kNonNumbers.end() ? plain.size() : word->size();
  }
  return mended;
}

// The library's own message gives a line number of its own, and may quote the whole row.
std::string Cause(const Json::exception& error) {
  const std::string message = error.what();
  const size_t dash = message.find(" - ");
  const size_t start = dash == std::string::npos ? 0 : dash + 3;
  return message.substr(start, message.find("; last read", start) - start);
}

// Copies simdjson's tree, unless it is past the limits.
class TreeCopier {
 public:
  bool Copy(simdjson::dom::element from, Json& to, size_t level = 0) {
    using enum simdjson::dom::element_type;
    if (++values_ > kMostJsonValues) return false;
    const auto type = from.type();
    if (type == OBJECT) return level < kMostJsonDepth && CopyObject(from.get_object().value_unsafe(), to, level + 1);
    if (type == ARRAY) return level < kMostJsonDepth && CopyArray(from.get_array().value_unsafe(), to, level + 1);
    if (type == STRING) to = std::string(from.get_string().value_unsafe());
    if (type == INT64) to = from.get_int64().value_unsafe();
    if (type == UINT64) to = from.get_uint64().value_unsafe();
    if (type == DOUBLE) to = from.get_double().value_unsafe();
    if (type == BOOL) to = from.get_bool().value_unsafe();
    return true;
  }

 private:
  bool CopyObject(simdjson::dom::object from, Json& to, size_t level) {
    comparisons_ += from.size() * from.size();
    if (comparisons_ > kMostFields * kMostFields) return false;
    to = Json::object();
    auto& members = to.get_ref<Json::object_t&>();
    members.reserve(from.size());
    for (const auto [key, value] : from) {
      Json& member = members[std::string(key)];
      member = nullptr;  // A repeated key has its last value.
      if (!Copy(value, member, level)) return false;
    }
    return true;
  }

  bool CopyArray(simdjson::dom::array from, Json& to, size_t level) {
    to = Json::array();
    for (const simdjson::dom::element item : from) {
      if (!Copy(item, to.emplace_back(), level)) return false;
    }
    return true;
  }

  size_t values_ = 0;
  size_t comparisons_ = 0;
};

class RecordParser {
 public:
  RecordParser(const std::string& file, const char* holder, const RecordSink& sink)
      : file_(file), holder_(holder), sink_(sink) {}

  // SIMDJSON_PADDING more bytes must follow the text.
  void Take(std::string_view text, int64_t line) {
    text = text.substr(0, text.find_last_not_of(kSpace) + 1);
    Json record;
    simdjson::dom::element tree;
    if (parser_.parse(text.data(), text.size(), /*realloc_if_needed=*/false).get(tree) != simdjson::SUCCESS ||
        !TreeCopier().Copy(tree, record)) {
      record = ParseSlowly(text, line);
      text = "";
    }
    if (!record.is_object()) {
      FailAtLine(file_, line,
                 absl::StrCat("each ", holder_, R"( must hold a JSON object, such as {"input": ..., "output": ...})",
                              record.is_array() ? ", not an array" : ""));
    }
    sink_(record, text.find('\n') == std::string_view::npos ? text : "", line);
  }

 private:
  // Says what is wrong, and takes what simdjson does not: NaN, and very long integers.
  Json ParseSlowly(std::string_view text, int64_t line) const {
    const Extent extent = Measure(text);
    if (extent.levels > kMostJsonDepth || extent.fields > kMostFields || extent.commas > kMostJsonValues) {
      FailAtLine(file_, line,
                 absl::StrCat("a row may have at most ", kMostJsonDepth, " levels and ", kMostFields, " fields, and ",
                              kMostJsonValues, " values; if this one has fewer, a closing bracket is missing"));
    }
    try {
      return Json::parse(WithoutNonNumbers(text));
    } catch (const Json::exception& error) {
      if (text.find("}\r{") != std::string_view::npos)
        FailAtLine(file_, line, "lines must end in LF or CRLF, not in CR");
      FailAtLine(file_, line,
                 absl::StrCat("not valid JSON (", Cause(error), "). Each ", holder_,
                              " must hold one whole JSON object, in UTF-8"));
    }
  }

  const std::string& file_;
  const char* holder_;
  const RecordSink& sink_;
  simdjson::dom::parser parser_;
};

std::string Padded(std::string_view text) {
  std::string padded;
  padded.reserve(text.size() + simdjson::SIMDJSON_PADDING);
  return std::move(padded.append(text).append(simdjson::SIMDJSON_PADDING, ' '));
}

class JsonFile final : public RecordFile {
 public:
  explicit JsonFile(const std::filesystem::path& file) : file_(file) {
    SkipSpace();
    in_array_ = file_.bytes().starts_with('[');
    if (in_array_) file_.Drop(1);
  }

  RecordBatch Next() override { return in_array_ ? NextItems() : NextLines(); }

 private:
  struct Item {
    size_t start;
    size_t length;
    int64_t line;
  };

  void SkipSpace() {
    while (!file_.bytes().empty() && file_.bytes().find_first_not_of(kSpace) != 0) {
      file_.Drop(std::min(file_.bytes().find_first_not_of(kSpace), file_.bytes().size()));
    }
  }

  RecordBatch NextLines() {
    const std::string_view lines = file_.WholeLines();
    if (lines.empty()) return nullptr;
    RecordBatch batch = [text = Padded(lines), first = file_.line(), name = file_.name()](const RecordSink& sink) {
      RecordParser parser(name, "line", sink);
      ForEachLine(std::string_view(text).substr(0, text.size() - simdjson::SIMDJSON_PADDING), first,
                  [&](std::string_view line, int64_t number) {
                    parser.Take(line.substr(line.find_first_not_of(kSpace)), number);
                  });
    };
    file_.Drop(lines.size());
    return batch;
  }

  RecordBatch NextItems() {
    SkipSpace();
    if (file_.bytes().empty()) file_.Fail("the file ends before the ] that closes its array");
    if (file_.bytes().starts_with(']')) {
      file_.Drop(1);
      SkipSpace();
      if (file_.bytes().empty()) return nullptr;
      file_.Fail("there is more after the array. Write one array of rows, or one JSON object a line");
    }
    std::vector<Item> items;
    size_t end = 0;
    while ((end = FindItems(items)) == 0) file_.Grow("Perhaps a closing bracket or quote is missing");
    RecordBatch batch = [text = Padded(file_.bytes().substr(0, end)), items = std::move(items),
                         name = file_.name()](const RecordSink& sink) {
      RecordParser parser(name, "item of the array", sink);
      for (const Item& item : items) parser.Take(std::string_view(text).substr(item.start, item.length), item.line);
    };
    file_.Drop(end);
    return batch;
  }

  // Those that are whole in the window. Returns where the last one ends, with its comma.
  size_t FindItems(std::vector<Item>& items) const {
    const std::string_view text = file_.bytes();
    Item last{.start = 0, .length = 0, .line = file_.line()};
    size_t end = 0;
    for (size_t start = 0; start < text.size() && text[start] != ']'; start = text.find_first_not_of(kSpace, end)) {
      const size_t length = Measure(text.substr(start)).length;
      if (start + length == text.size() && !file_.reaches_the_end()) break;
      last = {start, length, last.line + CountLineEnds(text.substr(last.start, start - last.start))};
      items.push_back(last);
      end = start + length + (text.substr(start + length).starts_with(',') ? 1 : 0);
    }
    return end;
  }

  FileBuffer file_;
  bool in_array_ = false;
};

}  // namespace

std::unique_ptr<RecordFile> OpenJson(const std::filesystem::path& file) { return std::make_unique<JsonFile>(file); }

}  // namespace reins
