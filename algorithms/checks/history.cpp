#include "algorithms/checks/history.h"

#include <absl/strings/ascii.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"

namespace reins::checks {
namespace {

namespace fs = std::filesystem;
// Not Json, which scans for each key: a series may have a million.
using Document = nlohmann::json;

constexpr const char* kMetricsFile = "metrics.jsonl";

// Python writes NaN, Infinity and -Infinity, which JSON lacks. As strings, they parse.
Document Parse(absl::string_view text) {
  std::string quoted;
  bool in_string = false;
  for (size_t i = 0; i < text.size(); ++i) {
    const absl::string_view rest = text.substr(i);
    const bool word = !in_string && (text[i] == 'N' || text[i] == 'I' || rest.substr(0, 2) == "-I");
    if (word) {
      const absl::string_view name = rest.substr(0, rest.find_first_of(",}] \t\r\n"));
      absl::StrAppend(&quoted, "\"", name, "\"");
      i += name.size() - 1;
      continue;
    }
    quoted += text[i];
    if (text[i] == '"') in_string = !in_string;
    if (text[i] == '\\' && i + 1 < text.size()) quoted += text[++i];
  }
  return Document::parse(quoted, nullptr, /*allow_exceptions=*/false);
}

// Reins logs null for a value that is not finite.
double NumberOf(const Document& value, const std::string& place, const std::string& name) {
  if (value.is_number()) return value.get<double>();
  double number = NAN;
  if (value.is_null() || (value.is_string() && absl::SimpleAtod(value.get<std::string>(), &number))) return number;
  throw InputError(absl::StrCat(place, ": ", name, " has a value that is not a number"));
}

bool IsStepLine(const Document& line) { return line.contains("step") && line["step"].is_number_integer(); }

void AddLines(const std::string& text, const fs::path& file, History& history) {
  int64_t number = 0;
  for (const absl::string_view source : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat(file.string(), ":", ++number);
    if (absl::StripAsciiWhitespace(source).empty()) continue;
    const Document line = Parse(source);
    if (line.is_discarded() && source.data() + source.size() == text.data() + text.size()) break;
    if (!IsStepLine(line)) throw InputError(place + " is not a JSON object with a whole `step`");
    const auto step = line["step"].get<int64_t>();
    for (const auto& [name, value] : line.get_ref<const Document::object_t&>()) {
      if (name == "step") continue;
      Series& series = history[name];
      series.insert_or_assign(series.end(), step, NumberOf(value, place, name));
    }
  }
}

History ReadMerged(const std::string& text, const std::string& file) {
  const auto refuse = [&](const std::string& problem) {
    return InputError(absl::StrCat(file, problem, R"(; give a log folder, a metrics.jsonl, or JSON such as )",
                                   R"({"train/loss": {"1": 0.52, "2": 0.47}})"));
  };
  const Document document = Parse(text);
  if (!document.is_object()) throw refuse(" is not a JSON object");
  History history;
  for (const auto& [name, values] : document.get_ref<const Document::object_t&>()) {
    if (!values.is_object()) throw refuse(absl::StrCat(": ", name, " does not map steps to values"));
    Series& series = history[name];
    for (const auto& [key, value] : values.get_ref<const Document::object_t&>()) {
      int64_t step = 0;
      if (!absl::SimpleAtoi(key, &step)) throw refuse(absl::StrCat(": ", name, " has the step \"", key, "\""));
      series[step] = NumberOf(value, file, name);
    }
  }
  return history;
}

// Oldest first.
std::map<int64_t, fs::path> MetricsFilesIn(const fs::path& folder) {
  if (fs::exists(folder / kMetricsFile)) return {{0, folder / kMetricsFile}};
  constexpr std::string_view kPrefix = "exp_";
  std::map<int64_t, fs::path> files;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int64_t number = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &number) &&
        fs::exists(entry.path() / kMetricsFile)) {
      files[number] = entry.path() / kMetricsFile;
    }
  }
  if (files.empty()) {
    throw InputError(absl::StrCat(folder.string(), " has no ", kMetricsFile,
                                  ", nor any exp_NNN with one; name a job's ", "logger.log_dir"));
  }
  return files;
}

}  // namespace

History ReadHistory(const fs::path& path) {
  History history;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    for (const auto& [number, file] : MetricsFilesIn(path)) AddLines(ReadText(file), file, history);
    return history;
  }
  const std::string text = ReadText(path);
  const absl::string_view start = absl::StripLeadingAsciiWhitespace(text);
  if (path.extension() != ".jsonl" && !IsStepLine(Parse(start.substr(0, start.find('\n'))))) {
    return ReadMerged(text, path);
  }
  AddLines(text, path, history);
  return history;
}

}  // namespace reins::checks
