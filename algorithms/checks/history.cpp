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
using Document = nlohmann::json;

constexpr size_t kMostFileBytes = size_t{1} << 30U;
constexpr size_t kMostLineBytes = size_t{1} << 20U;
constexpr size_t kMostMetrics = 100'000;
constexpr size_t kMostNameBytes = 1024;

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

Series& SeriesOf(const std::string& name, const std::string& place, History& history) {
  if (name.size() > kMostNameBytes) {
    throw InputError(absl::StrCat(place, ": a metric's name is longer than ", kMostNameBytes, " bytes"));
  }
  Series& series = history[name];
  if (history.size() > kMostMetrics) throw InputError(absl::StrCat(place, ": more than ", kMostMetrics, " metrics"));
  return series;
}

double Require(std::optional<double> number, const std::string& place, const std::string& name) {
  if (!number) throw InputError(absl::StrCat(place, ": ", name, " has a value that is not a number"));
  return *number;
}

// Takes values as the parser finds them: a long run has too many to build a document of.
class NumberParser : public Document::json_sax_t {
 public:
  bool null() final { return Value(NAN); }  // Reins logs null for a value that is not finite.
  bool boolean(bool) final { return Value(std::nullopt); }
  bool number_integer(int64_t value) override { return Value(static_cast<double>(value)); }
  bool number_unsigned(uint64_t value) override { return Value(static_cast<double>(value)); }
  bool number_float(double value, const std::string&) final { return Value(value); }
  bool string(std::string& value) final { return Value(NumberInText(value)); }
  bool binary(binary_t&) final { return false; }
  bool end_object() final { return Leave(); }
  bool end_array() final { return Leave(); }
  bool parse_error(size_t, const std::string&, const Document::exception&) final { return false; }

 protected:
  // Nothing for what is not a number.
  virtual bool Value(std::optional<double> value) = 0;

  int depth() const { return depth_; }
  bool Enter() {
    ++depth_;
    return true;
  }

 private:
  bool Leave() {
    --depth_;
    return true;
  }

  int depth_ = 0;
};

class LineParser final : public NumberParser {
 public:
  static StepLine Parse(std::string_view text) {
    LineParser parser;
    if (!Document::sax_parse(text, &parser)) return {};
    parser.line_.is_json = true;
    return std::move(parser.line_);
  }

  bool number_integer(int64_t value) override { return Whole(value); }
  bool number_unsigned(uint64_t value) override { return Whole(value); }
  bool start_object(size_t) override { return Value(std::nullopt) && Enter(); }
  bool start_array(size_t) override { return Value(std::nullopt) && Enter(); }
  bool key(std::string& name) override {
    if (depth() == 1) name_ = name;
    return true;
  }

 private:
  bool Value(std::optional<double> value) override {
    if (depth() == 1) line_.values.emplace_back(std::move(name_), value);
    name_.clear();
    return true;
  }
  bool Whole(auto value) {
    if (name_ != "step") return Value(static_cast<double>(value));
    line_.step = static_cast<int64_t>(value);
    return true;
  }

  StepLine line_;
  std::string name_;
};

// NeMo RL's file: an object of metrics, each an object of steps.
class MergedParser final : public NumberParser {
 public:
  static History Parse(const std::string& text, const std::string& file) {
    // Most files need no quoting, which copies them.
    for (const bool quotes : {false, true}) {
      MergedParser parser(file);
      const std::string quoted = quotes ? QuoteWords(text) : "";
      if (Document::sax_parse(std::string_view(quotes ? quoted : text), &parser)) return std::move(parser.history_);
    }
    MergedParser(file).Refuse(" is not a JSON object");
  }

  bool start_object(size_t) override { return depth() < 2 ? Enter() : Value(std::nullopt); }
  bool start_array(size_t) override { return Value(std::nullopt); }
  bool key(std::string& name) override {
    if (depth() == 1) {
      series_ = &SeriesOf(name, file_, history_);
      name_ = name;
    } else if (!absl::SimpleAtoi(name, &step_)) {
      Refuse(absl::StrCat(": ", name_, " has the step \"", name.substr(0, kMostNameBytes), "\""));
    }
    return true;
  }

 private:
  explicit MergedParser(std::string file) : file_(std::move(file)) {}

  bool Value(std::optional<double> value) override {
    if (depth() == 0) Refuse(" is not a JSON object");
    if (depth() == 1) Refuse(absl::StrCat(": ", name_, " does not map steps to values"));
    series_->insert_or_assign(series_->end(), step_, Require(value, file_, name_));
    return true;
  }

  [[noreturn]] void Refuse(const std::string& problem) const {
    throw InputError(absl::StrCat(file_, problem, R"(; give a log folder, a metrics.jsonl, or JSON such as )",
                                  R"({"train/loss": {"1": 0.52, "2": 0.47}})"));
  }

  std::string file_;
  History history_;
  std::string name_;
  Series* series_ = nullptr;
  int64_t step_ = 0;
};

void AddLines(const std::string& text, const fs::path& file, History& history) {
  int64_t number = 0;
  for (const absl::string_view source : absl::StrSplit(text, '\n')) {
    const std::string place = absl::StrCat(file.string(), ":", ++number);
    if (absl::StripAsciiWhitespace(source).empty()) continue;
    if (source.size() > kMostLineBytes) throw InputError(place + " is longer than 1 MiB");
    const StepLine line = ParseStepLine({source.data(), source.size()});
    if (!line.is_json && source.data() + source.size() == text.data() + text.size()) break;
    if (!line.step) throw InputError(place + " is not a JSON object with a whole `step`");
    for (const auto& [name, value] : line.values) {
      Series& series = SeriesOf(name, place, history);
      series.insert_or_assign(series.end(), *line.step, Require(value, place, name));
    }
  }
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
      AddLines(ReadText(launch / kMetricsFile, kMostFileBytes), launch / kMetricsFile, history);
    }
    return history;
  }
  const std::string text = ReadText(path, kMostFileBytes);
  const absl::string_view start = absl::StripLeadingAsciiWhitespace(text).substr(0, kMostLineBytes);
  if (path.extension() != ".jsonl" && !ParseStepLine(std::string(start.substr(0, start.find('\n')))).step) {
    return MergedParser::Parse(text, path);
  }
  AddLines(text, path, history);
  return history;
}

}  // namespace reins::checks
