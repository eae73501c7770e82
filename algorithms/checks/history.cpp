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

// Python writes NaN, Infinity and -Infinity, which JSON lacks. As strings, they parse.
std::string QuoteWords(absl::string_view text) {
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
  return quoted;
}

std::optional<double> NumberInText(const std::string& text) {
  double number = 0;
  return absl::SimpleAtod(text, &number) ? std::optional(number) : std::nullopt;
}

// Reins logs null for a value that is not finite.
std::optional<double> NumberOf(const Document& value) {
  if (value.is_number()) return value.get<double>();
  if (value.is_null()) return NAN;
  return value.is_string() ? NumberInText(value.get<std::string>()) : std::nullopt;
}

double Require(std::optional<double> number, const std::string& place, const std::string& name) {
  if (!number) throw InputError(absl::StrCat(place, ": ", name, " has a value that is not a number"));
  return *number;
}

// Takes a line's values as the parser finds them. A long run has too many lines to build a document of each.
class LineParser final : public Document::json_sax_t {
 public:
  static StepLine Parse(std::string_view text) {
    LineParser parser;
    if (!Document::sax_parse(text, &parser)) return {};
    parser.line_.is_json = true;
    return std::move(parser.line_);
  }

  bool null() override { return Value(NAN); }
  bool boolean(bool) override { return Value(std::nullopt); }
  bool number_integer(int64_t value) override { return Whole(value); }
  bool number_unsigned(uint64_t value) override { return Whole(value); }
  bool number_float(double value, const std::string&) override { return Value(value); }
  bool string(std::string& value) override { return Value(NumberInText(value)); }
  bool binary(binary_t&) override { return false; }
  bool start_object(size_t) override { return Enter(); }
  bool start_array(size_t) override { return Enter(); }
  bool end_object() override { return Leave(); }
  bool end_array() override { return Leave(); }
  bool key(std::string& name) override {
    if (depth_ == 1) name_ = name;
    return true;
  }
  bool parse_error(size_t, const std::string&, const Document::exception&) override { return false; }

 private:
  bool Value(std::optional<double> value) {
    if (depth_ == 1) line_.values.emplace_back(std::move(name_), value);
    name_.clear();
    return true;
  }
  bool Whole(auto value) {
    if (name_ != "step") return Value(static_cast<double>(value));
    line_.step = static_cast<int64_t>(value);
    return true;
  }
  bool Enter() {
    Value(std::nullopt);
    ++depth_;
    return true;
  }
  bool Leave() {
    --depth_;
    return true;
  }

  StepLine line_;
  std::string name_;
  int depth_ = 0;
};

void AddLines(const std::string& text, const fs::path& file, History& history) {
  int64_t number = 0;
  for (const absl::string_view source : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat(file.string(), ":", ++number);
    if (absl::StripAsciiWhitespace(source).empty()) continue;
    const StepLine line = ParseStepLine({source.data(), source.size()});
    if (!line.is_json && source.data() + source.size() == text.data() + text.size()) break;
    if (!line.step) throw InputError(place + " is not a JSON object with a whole `step`");
    for (const auto& [name, value] : line.values) {
      Series& series = history[name];
      series.insert_or_assign(series.end(), *line.step, Require(value, place, name));
    }
  }
}

History ReadMerged(const std::string& text, const std::string& file) {
  const auto refuse = [&](const std::string& problem) {
    return InputError(absl::StrCat(file, problem, R"(; give a log folder, a metrics.jsonl, or JSON such as )",
                                   R"({"train/loss": {"1": 0.52, "2": 0.47}})"));
  };
  const Document document = Document::parse(QuoteWords(text), nullptr, /*allow_exceptions=*/false);
  if (!document.is_object()) throw refuse(" is not a JSON object");
  History history;
  for (const auto& [name, values] : document.get_ref<const Document::object_t&>()) {
    if (!values.is_object()) throw refuse(absl::StrCat(": ", name, " does not map steps to values"));
    Series& series = history[name];
    for (const auto& [key, value] : values.get_ref<const Document::object_t&>()) {
      int64_t step = 0;
      if (!absl::SimpleAtoi(key, &step)) throw refuse(absl::StrCat(": ", name, " has the step \"", key, "\""));
      series[step] = Require(NumberOf(value), file, name);
    }
  }
  return history;
}

}  // namespace

StepLine ParseStepLine(std::string_view text) {
  StepLine line = LineParser::Parse(text);
  return line.is_json ? std::move(line) : LineParser::Parse(QuoteWords({text.data(), text.size()}));
}

std::vector<fs::path> LaunchesIn(const fs::path& folder) {
  if (fs::exists(folder / kMetricsFile)) return {folder};
  constexpr std::string_view kPrefix = "exp_";
  std::map<int64_t, fs::path> numbered;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    const std::string name = entry.path().filename();
    int64_t number = 0;
    if (name.starts_with(kPrefix) && absl::SimpleAtoi(name.substr(kPrefix.size()), &number) &&
        fs::exists(entry.path() / kMetricsFile)) {
      numbered[number] = entry.path();
    }
  }
  if (numbered.empty()) {
    throw InputError(absl::StrCat(folder.string(), " has no ", kMetricsFile,
                                  ", nor any exp_NNN with one; name a job's ", "logger.log_dir"));
  }
  std::vector<fs::path> launches;
  launches.reserve(numbered.size());
  for (const auto& [number, launch] : numbered) launches.push_back(launch);
  return launches;
}

History ReadHistory(const fs::path& path) {
  History history;
  if (std::error_code ignored; fs::is_directory(path, ignored)) {
    for (const fs::path& launch : LaunchesIn(path)) {
      AddLines(ReadText(launch / kMetricsFile), launch / kMetricsFile, history);
    }
    return history;
  }
  const std::string text = ReadText(path);
  const absl::string_view start = absl::StripLeadingAsciiWhitespace(text);
  if (path.extension() != ".jsonl" && !ParseStepLine(std::string(start.substr(0, start.find('\n')))).step) {
    return ReadMerged(text, path);
  }
  AddLines(text, path, history);
  return history;
}

}  // namespace reins::checks
