#include "data/sets/records.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "base/pulse.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// Copying a value recurses, and adding a field takes time in proportion to those before it.
constexpr int kMostLevels = 100;
constexpr int kMostFields = 10000;

constexpr const char* kSpace = " \t\r\n";

struct Extent {
  size_t length = 0;  // Up to the first comma or closing bracket that is outside every value, or else all of the text.
  bool within_limits = true;
};

Extent Measure(std::string_view json) {
  int levels = 0;
  int fields = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size(); ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += c == '\\' ? 1 : 0;
    } else if (levels == 0 && (c == ',' || c == ']')) {
      return {.length = at};
    } else {
      levels += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
      fields += static_cast<int>(c == ':');
      if (levels > kMostLevels || fields > kMostFields) return {.length = at, .within_limits = false};
    }
  }
  return {.length = json.size()};
}

// The library's own message gives a line number of its own, and may quote the whole row.
std::string Cause(const Json::exception& error) {
  const std::string message = error.what();
  const size_t dash = message.find(" - ");
  const size_t start = dash == std::string::npos ? 0 : dash + 3;
  return message.substr(start, message.find("; last read", start) - start);
}

class JsonFile {
 public:
  JsonFile(const fs::path& file, const RecordSink& sink) : file_(file), sink_(sink), content_(ReadText(file)) {}

  void Read() {
    SkipSpace();
    if (rest_.starts_with('[')) {
      ReadArray();
    } else {
      ReadLines();
    }
  }

 private:
  void ReadLines() {
    while (!rest_.empty()) {
      if (rest_.starts_with('[')) Fail("each line must hold one JSON object, not an array");
      const std::string_view text = rest_.substr(0, rest_.find('\n'));
      Take(text, Measure(text), "line");
    }
  }

  // Item by item, so that each has its line and the whole tree is never in memory.
  void ReadArray() {
    Skip(1);
    SkipSpace();
    while (!rest_.starts_with(']')) {
      if (rest_.empty()) Fail("the file ends before the ] that closes its array");
      const Extent item = Measure(rest_);
      Take(rest_.substr(0, item.length), item, "item of the array");
      if (rest_.starts_with(',')) Skip(1);
      SkipSpace();
    }
    Skip(1);
    SkipSpace();
    if (!rest_.empty()) Fail("there is more after the array. Write one array of rows, or one JSON object a line");
  }

  void Take(std::string_view text, const Extent& extent, const char* holder) {
    Pulse();
    if (!extent.within_limits) {
      Fail(absl::StrCat("a row may have at most ", kMostLevels, " levels and ", kMostFields, " fields"));
    }
    text = text.substr(0, text.find_last_not_of(kSpace) + 1);
    Json record;
    try {
      record = Json::parse(text);
    } catch (const Json::exception& error) {
      Fail(absl::StrCat("not valid JSON (", Cause(error), "). Each ", holder,
                        " must hold one whole JSON object, in UTF-8"));
    }
    if (!record.is_object()) {
      Fail(absl::StrCat("each ", holder, R"( must hold a JSON object, such as {"input": ..., "output": ...})"));
    }
    // Logs copy the text into lines of their own.
    sink_(record, text.find('\n') == std::string_view::npos ? text : std::string_view(record.dump()), line_);
    Skip(text.size());
    SkipSpace();
  }

  void Skip(size_t bytes) {
    line_ += std::ranges::count(rest_.substr(0, bytes), '\n');
    rest_.remove_prefix(bytes);
  }

  void SkipSpace() { Skip(std::min(rest_.find_first_not_of(kSpace), rest_.size())); }

  [[noreturn]] void Fail(const std::string& problem) const {
    throw InputError(absl::StrCat(file_.string(), ":", line_, ": ", problem));
  }

  const fs::path& file_;
  const RecordSink& sink_;
  std::string content_;
  std::string_view rest_ = content_;
  int64_t line_ = 1;
};

void ReadJsonRecords(const fs::path& file, const RecordSink& sink) { JsonFile(file, sink).Read(); }

struct Format {
  std::string_view extension;
  void (*read)(const fs::path&, const RecordSink&);
};

constexpr std::array kFormats{
    Format{".jsonl", ReadJsonRecords},
    Format{".ndjson", ReadJsonRecords},
    Format{".json", ReadJsonRecords},
};

}  // namespace

void ReadRecords(const fs::path& file, const RecordSink& sink) {
  const std::string extension = absl::AsciiStrToLower(file.extension().string());
  std::string known;
  for (const Format& format : kFormats) {
    if (format.extension == extension) {
      format.read(file, sink);
      return;
    }
    known.append(known.empty() ? "" : ", ").append(format.extension);
  }
  throw InputError(absl::StrCat(
      file.string(), ": data must be JSON Lines or a JSON array, in a file whose name ends in one of ", known));
}

}  // namespace reins
