#include "data/records.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// Copying a value recurses, and adding a field takes time in proportion to those before it.
constexpr int kMostLevels = 100;
constexpr int kMostFields = 10000;

bool IsWithinLimits(std::string_view json) {
  int levels = 0;
  int fields = 0;
  bool in_string = false;
  for (size_t at = 0; at < json.size() && levels <= kMostLevels && fields <= kMostFields; ++at) {
    const char c = json[at];
    if (c == '"') {
      in_string = !in_string;
    } else if (in_string) {
      at += c == '\\' ? 1 : 0;
    } else {
      levels += static_cast<int>(c == '[' || c == '{') - static_cast<int>(c == ']' || c == '}');
      fields += static_cast<int>(c == ':');
    }
  }
  return levels <= kMostLevels && fields <= kMostFields;
}

// The library's own message gives a line number of its own, and may quote the whole row.
std::string Cause(const Json::exception& error) {
  const std::string message = error.what();
  const size_t dash = message.find(" - ");
  const size_t start = dash == std::string::npos ? 0 : dash + 3;
  return message.substr(start, message.find("; last read", start) - start);
}

void ReadJsonLines(const fs::path& file, const RecordSink& sink) {
  const std::string content = ReadText(file);
  int64_t line = 0;
  const auto bad_line = [&](const std::string& problem) {
    return InputError(absl::StrCat(file.string(), ":", line, ": ", problem));
  };
  for (const absl::string_view piece : absl::StrSplit(content, '\n')) {
    ++line;
    const absl::string_view stripped = absl::StripAsciiWhitespace(piece);
    const std::string_view text(stripped.data(), stripped.size());
    if (text.empty()) continue;
    if (text.front() == '[') {
      throw bad_line("each line must hold one JSON object, not an array. `jq -c '.[]' FILE` makes lines of an array");
    }
    if (!IsWithinLimits(text)) {
      throw bad_line(absl::StrCat("a row may have at most ", kMostLevels, " levels and ", kMostFields, " fields"));
    }
    Json record;
    try {
      record = Json::parse(text);
    } catch (const Json::exception& error) {
      throw bad_line("not valid JSON (" + Cause(error) + "). Each line must hold one whole JSON object, in UTF-8");
    }
    if (!record.is_object())
      throw bad_line(R"(each line must hold a JSON object, such as {"input": ..., "output": ...})");
    sink(record, text, line);
  }
}

struct Format {
  std::string_view extension;
  void (*read)(const fs::path&, const RecordSink&);
};

constexpr std::array kFormats{
    Format{".jsonl", ReadJsonLines},
    Format{".ndjson", ReadJsonLines},
    Format{".json", ReadJsonLines},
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
  throw InputError(
      absl::StrCat(file.string(), ": data must be JSON Lines, in a file whose name ends in one of ", known));
}

}  // namespace reins
