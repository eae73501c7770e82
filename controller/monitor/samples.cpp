#include "controller/monitor/samples.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "controller/monitor/line_reader.h"

namespace reins::monitor {
namespace {

namespace fs = std::filesystem;

constexpr size_t kSamplesAPage = 64;
constexpr int64_t kBytesAPage = 16 << 20;
constexpr size_t kLongestLine = 64 << 20;
constexpr size_t kLongestText = 64 << 10;
constexpr int64_t kStepsBack = 3;

// A response's answer is at its end, so that stays.
Json Shortened(const Json& value) {
  if (!value.is_string()) return value.is_number() ? value : Json();
  const auto& text = value.get_ref<const std::string&>();
  if (text.size() <= kLongestText) return value;
  const auto character_start = [&](size_t at) {
    while ((text[at] & 0xC0) == 0x80) --at;
    return at;
  };
  const size_t from = character_start(kLongestText / 2);
  const size_t to = character_start(text.size() - kLongestText / 2);
  return absl::StrCat(text.substr(0, from), "\n[", to - from, " bytes left out]\n", text.substr(to));
}

// All that follows the prompt, with each later message under its role.
Json Transcript(const Json& messages, size_t prompt_messages) {
  std::string text;
  for (size_t i = prompt_messages; i < messages.size(); ++i) {
    if (i > prompt_messages) absl::StrAppend(&text, "\n\n[", messages[i].value("role", ""), "]\n");
    text += messages[i].value("content", "");
  }
  return text;
}

// Null if the line is no sample.
Json ParseSample(std::string_view line) {
  // The per-token arrays come last, and are most of the line.
  const size_t arrays = line.rfind(R"(,"token_ids":[)");
  const std::string scalars = std::string(line.substr(0, arrays)) + (arrays == std::string_view::npos ? "" : "}");
  Json fields = Json::parse(scalars, nullptr, /*allow_exceptions=*/false);
  if (!fields.contains("rewards")) return {};

  if (fields["turns"] > 1) fields["response"] = Transcript(fields["messages"], fields["prompt_messages"]);
  Json sample = Json::object();
  for (const char* name : {"group", "rewards", "stop_reason", "response", "extracted_answer", "ground_truth",
                           "data_location", "sample_loss_mask", "prompt_length", "input_lengths"}) {
    sample[name] = Shortened(fields[name]);
  }
  sample["prompt"] = fields["content"].is_array() ? Shortened(fields["content"][0]) : Json();
  Json& parts = sample["reward_parts"] = Json::object();
  for (const auto& [name, value] : fields["reward_parts"].items()) parts[name] = Shortened(value);
  return sample;
}

Json ReadPage(const fs::path& file, int64_t step, int64_t offset) {
  Json samples = Json::array();
  Json next;
  LineReader reader(file, offset, kLongestLine);
  for (int64_t start = offset; const std::optional<std::string_view> line = reader.Next(); start = reader.offset()) {
    if (samples.size() == kSamplesAPage || start - offset > kBytesAPage) {
      next = start;
      break;
    }
    samples.push_back(ParseSample(*line));
    if (samples.back().is_null()) throw InputError(absl::StrCat(file.string(), " has no sample at byte ", start));
  }
  return {{"step", step}, {"samples", std::move(samples)}, {"next", next}};
}

}  // namespace

// Tries names instead of listing folders, which hold a file for every step.
Json ReadSamples(const std::vector<fs::path>& folders, const SampleQuery& query) {
  for (int64_t step = query.step; step >= query.step - (query.or_earlier ? kStepsBack : 0); --step) {
    const std::string name = absl::StrCat(query.validation ? "val" : "train", "_data_step", step, ".jsonl");
    for (size_t i = folders.size(); i-- > 0;) {
      if (std::error_code ignored; fs::exists(folders[i] / name, ignored)) {
        return ReadPage(folders[i] / name, step, query.offset);
      }
    }
  }
  return {{"step", nullptr}, {"samples", Json::array()}, {"next", nullptr}};
}

}  // namespace reins::monitor
