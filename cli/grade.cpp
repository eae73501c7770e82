#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <iostream>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/logging.h"
#include "base/printable.h"
#include "cli/command.h"
#include "data/files/records.h"
#include "environments/replay.h"
#include "spec/config/env_config.h"
#include "spec/config/recipe.h"

namespace reins {
namespace {

constexpr int64_t kShownFailures = 10;

// The fewest digits that read back as the same float.
std::string Digits(float value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

Json Details(const Feedback& total) {
  if (total.failure) return {{"reward", nullptr}, {"error", *total.failure}};
  Json details{{"reward", Json::parse(Digits(total.reward))}, {"reward_parts", Json::object()}};
  for (const auto& [name, part] : total.reward_parts) details["reward_parts"][name] = Json::parse(Digits(part));
  details["extracted_answer"] = total.extracted_answer ? Json(*total.extracted_answer) : Json();
  return details;
}

class Grader {
 public:
  Grader(const Arguments& arguments, const config::Recipe& recipe)
      : file_(arguments.Value("FILE")), as_json_(arguments.Has("--json")) {
    configs_ =
        ReadGradingConfig(recipe, arguments.Has("--env") ? std::optional(arguments.Value("--env")) : std::nullopt);
  }

  void Add(const Json& record, int64_t line) {
    Recording recording;
    const EnvConfig* config = nullptr;
    try {
      recording = ReadRecording(record);
      config = &Choose(recording.env_name);
      if (config->NeedsAnswers() && recording.whole.ground_truth.empty()) {
        throw InputError(absl::StrCat("it has no `ground_truth`, which env.", config->name, " needs"));
      }
    } catch (const InputError& error) {
      throw InputError(absl::StrCat(file_, ":", line, ": ", error.what()));
    }
    if (!recording.env_name.empty() && recording.env_name != config->name && !std::exchange(told_of_name_, true)) {
      LogWarning(absl::StrCat("grading with env.", config->name, ", though these samples were logged by env.",
                              Printable(recording.env_name)));
    }
    std::unique_ptr<Environment>& environment = environments_[config->name];
    if (!environment) environment = MakeEnvironment(*config, [](const std::string& notice) { LogInfo(notice); });
    replay_.Add(*environment, std::move(recording), [this, line](const Feedback& total) { Print(total, line); });
  }

  int Finish() {
    replay_.Finish();
    environments_.clear();
    if (graded_ + failed_ == 0) throw InputError(file_ + " has no samples");
    std::cout.flush();
    std::string summary = absl::StrCat(graded_, " graded");
    if (graded_ > 0) absl::StrAppend(&summary, ", mean reward ", sum_ / static_cast<double>(graded_));
    if (failed_ > 0) absl::StrAppend(&summary, "; ", failed_, " failed");
    LogInfo(summary);
    return failed_ > 0 ? kExitFailure : kExitSuccess;
  }

 private:
  const EnvConfig& Choose(const std::string& name) const {
    if (configs_.size() == 1) return configs_.front();
    if (const auto found = std::ranges::find(configs_, name, &EnvConfig::name); found != configs_.end()) return *found;
    const auto append_name = [](std::string* names, const EnvConfig& config) { *names += config.name; };
    throw InputError(absl::StrCat("its `env_name` must be one of ", absl::StrJoin(configs_, ", ", append_name),
                                  "; or choose one for all lines with --env"));
  }

  void Print(const Feedback& total, int64_t line) {
    if (!total.failure) {
      ++graded_;
      sum_ += total.reward;
    } else if (++failed_ <= kShownFailures) {
      LogWarning(absl::StrCat(file_, ":", line, ": ", *total.failure));
    }
    if (as_json_) {
      std::cout << Details(total).dump(-1, ' ', false, Json::error_handler_t::replace) << '\n';
    } else {
      std::cout << (total.failure ? "nan" : Digits(total.reward)) << '\n';
    }
  }

  const std::string file_;
  const bool as_json_;
  std::vector<EnvConfig> configs_;
  std::map<std::string, std::unique_ptr<Environment>> environments_;
  Replay replay_;
  bool told_of_name_ = false;
  int64_t graded_ = 0;
  int64_t failed_ = 0;
  double sum_ = 0;
};

int Grade(const Arguments& arguments) {
  const std::vector<std::string>& overrides = arguments.Values(kOverrideParameter);
  Grader grader(arguments, arguments.Has("--config") ? config::Recipe::Load(arguments.Value("--config"), overrides)
                                                     : config::Recipe::Parse("{}", overrides));
  const std::string& name = arguments.Value("FILE");
  DataFile file{.path = name == "-" ? "/dev/stdin" : name};
  if (const auto format = FormatOf(name); format && format != FileFormat::kText) file.format = *format;
  const auto records = OpenRecords(file, {.names = {"response", "ground_truth"}, .graded = {"ground_truth"}});
  while (const RecordBatch batch = records->Next()) {
    batch([&](const Json& record, std::string_view /*text*/, int64_t line) { grader.Add(record, line); });
  }
  return grader.Finish();
}

const CommandRegistration kRegistration({
    .name = "grade",
    .section = Command::kResults,
    .summary = "Print a reward for each sample in a file, with no model or GPU",
    .details = "Use it to try a reward before you train with it.",
    .example = "echo '{\"response\": \"It is 42\", \"ground_truth\": \"42\"}' | reins grade -\n"
               "reins grade logs/exp_001/train_data_step1.jsonl --config quickstart  # Logged samples, again",
    .parameters = {{"FILE", "JSON lines of `response` and `ground_truth`, or logged samples; - is standard input"},
                   {kOverrideParameter, "As for `reins run`; env.mine.python=reward.py:score needs no recipe",
                    Parameter::kRepeated},
                   {"--config", "The recipe whose environment grades. Without one, math does", Parameter::kOptional,
                    "CONFIG"},
                   {"--env", "The entry of its `env` to use for every line", Parameter::kOptional, "NAME"},
                   {"--json", "Print each reward with its parts, extracted answer or error", Parameter::kFlag}},
    .run = Grade,
});

}  // namespace
}  // namespace reins
