#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>

#include "spec/config/dataset_names.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

// An entry of data.train or data.validation, with data.default behind it.
class Entry {
 public:
  Entry(Setting own, Setting defaults) : own_(std::move(own)), defaults_(std::move(defaults)) {}

  Setting operator[](const char* name) const {
    return own_[name].IsSet() || !defaults_[name].IsSet() ? own_[name] : defaults_[name];
  }

  const Setting& own() const { return own_; }

 private:
  Setting own_;
  Setting defaults_;
};

ArithmeticConfig ReadArithmetic(const Entry& entry) {
  constexpr WholeRange kOperand{.least = -1'000'000'000, .most = 1'000'000'000};
  ArithmeticConfig config;
  entry["size"].Read(config.size, kCount);
  entry["min_operand"].Read(config.min_operand, kOperand);
  entry["max_operand"].Read(config.max_operand, kOperand);
  if (config.min_operand > config.max_operand) {
    entry["min_operand"].Reject(absl::StrCat("it cannot be above max_operand, ", config.max_operand));
  }
  if (!entry["operators"].IsSet()) return config;

  config.operators.clear();
  for (const Setting& item : entry["operators"].Items()) {
    char symbol = '+';
    item.ReadChoice(symbol, {{"+", '+'}, {"-", '-'}, {"*", '*'}});
    if (config.operators.find(symbol) != std::string::npos) item.Reject("name each operator once");
    config.operators += symbol;
  }
  if (config.operators.empty()) entry["operators"].Reject(R"(use a list such as ["+", "-", "*"])");
  return config;
}

void ReadColumns(const Entry& entry, DatasetConfig& config) {
  switch (config.kind) {
    case DatasetKind::kGsm8k:
      config.input_key = "question";
      config.output_key = "answer";
      entry["extract_answer"].Read(config.extract_answer);
      [[fallthrough]];
    case DatasetKind::kResponse:
      entry[entry["problem_key"].HasValue() ? "problem_key" : "input_key"].Read(config.input_key);
      entry[entry["solution_key"].HasValue() ? "solution_key" : "output_key"].Read(config.output_key);
      break;
    case DatasetKind::kOpenAi:
      entry["chat_key"].Read(config.chat_key);
      entry["system_key"].Read(config.system_key);
      entry["system_prompt"].Read(config.system_prompt);
      entry["tool_key"].Read(config.tool_key);
      break;
    case DatasetKind::kBinaryPreference:
      entry["prompt_key"].Read(config.prompt_key);
      entry["chosen_key"].Read(config.chosen_key);
      entry["rejected_key"].Read(config.rejected_key);
      break;
    case DatasetKind::kPreference:
    case DatasetKind::kArithmetic:
      break;
  }
}

void ReadFile(const Entry& entry, const Setting& path, DatasetConfig& config) {
  path.Require("name a JSON Lines file");
  config.data_path = path.ReadInputPath(PathKind::kFile).value_or("");
  ReadColumns(entry, config);

  // A file has no splits to choose among, but a slice such as train[:100] would drop rows.
  std::string split = "train";
  if (entry["split"].HasValue()) entry["split"].Read(split);
  if (split.find('[') != std::string::npos)
    entry["split"].Reject("slices are not implemented; all of data_path is read");
  if (config.kind == DatasetKind::kGsm8k && std::filesystem::is_directory(config.data_path)) {
    config.data_path /= split + ".jsonl";
  }
}

void ReadPromptFiles(const Entry& entry, DatasetConfig& config) {
  config.prompt_file = entry["prompt_file"].ReadInputPath(PathKind::kFile);
  config.system_prompt_file = entry["system_prompt_file"].ReadInputPath(PathKind::kFile);
}

std::string NamesThatWork(const JobConfig& job) {
  std::vector<std::string> names;
  for (const auto& [name, kind] : LocalDatasets(job)) names.emplace_back(name);
  return absl::StrCat(AlgorithmName(job.algorithm), " takes ", job.Trains() ? "" : "a JSON Lines file, or ",
                      absl::StrJoin(names, ", "));
}

std::optional<DatasetKind> FindLocalDataset(const Setting& name, const JobConfig& job) {
  for (const auto& [known, kind] : LocalDatasets(job)) {
    if (name.PeekText() == known) return kind;
  }
  return std::nullopt;
}

void ReadSource(const Entry& entry, const JobConfig& job, DatasetConfig& config) {
  const Setting name = entry["dataset_name"];
  name.Require(NamesThatWork(job));
  const bool names_file = !FindLocalDataset(name, job);
  if (names_file && job.Trains()) name.Reject(NamesThatWork(job));
  if (!names_file) name.ReadChoice(config.kind, LocalDatasets(job));

  if (entry.own()["data_path"].HasValue() && (names_file || config.kind == DatasetKind::kArithmetic)) {
    entry["data_path"].Reject("to read that file, use dataset_name ResponseDataset");
  }
  if (config.kind == DatasetKind::kArithmetic) {
    config.arithmetic = ReadArithmetic(entry);
  } else {
    ReadFile(entry, names_file ? name : entry["data_path"], config);
  }
}

// A complaint, if only a download could serve the entry.
std::optional<std::string> NeedsTheHub(const Entry& entry, const JobConfig& job) {
  const Setting name = entry["dataset_name"];
  const std::optional<DatasetKind> kind = FindLocalDataset(name, job);
  if (kind == DatasetKind::kGsm8k && !entry["data_path"].HasValue()) {
    return name.Complaint(absl::StrCat(kNoHubData, "; set ", entry["data_path"].Key(), " to a JSON Lines file"));
  }
  if (kind || WhyUnavailable(name.PeekText().value_or(""), job) != kNoHubData) return std::nullopt;
  return name.Complaint(absl::StrCat(kNoHubData, "; ", NamesThatWork(job)));
}

DatasetConfig ReadDataset(const Entry& entry, const JobConfig& job) {
  DatasetConfig config;
  config.key = entry.own().Key();
  if (NeedsTheHub(entry, job)) {
    std::string unopened;
    entry["dataset_name"].Read(unopened);
    ReadColumns(entry, config);
  } else {
    ReadSource(entry, job, config);
  }
  ReadPromptFiles(entry, config);
  entry["repeat"].Read(config.repeat, kCount);
  std::optional<int64_t> seed;
  if (entry["seed"].IsSet()) entry["seed"].Read(seed, WholeRange{.least = 0});
  config.seed = seed ? static_cast<uint64_t>(*seed) : job.loop.seed;
  return config;
}

double ReadSplitSize(const Setting& setting) {
  std::optional<double> size = 0;
  setting.Read(size, kZeroOrMore);
  if (size && *size > 1 && (std::trunc(*size) != *size || *size > static_cast<double>(kCount.most))) {
    setting.Reject("use a fraction below 1, or a whole number of rows");
  }
  return size.value_or(0);
}

// Of data.train and then data.validation; or an evaluation's one.
std::vector<Entry> Entries(const Setting& data, const JobConfig& job) {
  if (!job.Trains()) return {Entry(data, data)};
  std::vector<Entry> entries;
  for (const char* list : {"train", "validation"}) {
    for (const Setting& item : data[list].Items()) entries.emplace_back(item, data["default"]);
  }
  return entries;
}

void ReadTrainingEntries(const Setting& data, const JobConfig& job, DataConfig& config) {
  for (const Setting& item : data["train"].Items()) {
    const Entry entry(item, data["default"]);
    config.train.push_back(ReadDataset(entry, job));
    config.train.back().split_validation_size = ReadSplitSize(entry["split_validation_size"]);
  }
  if (config.train.empty()) {
    data["train"].Reject(absl::StrCat("name the training data, such as {dataset_name: ", LocalDatasets(job)[0].first,
                                      ", data_path: train.jsonl}"));
  }
  for (const Setting& item : data["validation"].Items()) {
    config.validation.push_back(ReadDataset(Entry(item, data["default"]), job));
    if (const Setting split = item["split_validation_size"]; split.IsSet() && ReadSplitSize(split) > 0) {
      split.Reject("only a data.train entry can hold rows out");
    }
  }
  data["shuffle"].Read(config.shuffle);
}

void ReadNamedValidation(const Setting& data, DataConfig& config) {
  for (const std::string& name : data["val_data_paths"].Names()) {
    const Setting path = data["val_data_paths"].Member(name);
    if (!path.HasValue()) continue;
    if (name.empty() || name.find('/') != std::string::npos) {
      path.Reject("its name becomes part of metric names, so it cannot be empty or hold a /");
    }
    DatasetConfig& set = config.validation.emplace_back(
        DatasetConfig{.key = path.Key(), .set_name = name, .kind = DatasetKind::kPreference});
    set.data_path = path.ReadInputPath(PathKind::kFile).value_or("");
    if (data["default"].HasValue()) ReadPromptFiles(Entry(data["default"], data["default"]), set);
  }
}

// Entries that take their name from data.default have the same complaint.
void AddOnce(std::vector<std::string>& complaints, const std::string& complaint) {
  if (std::ranges::count(complaints, complaint) == 0) complaints.push_back(complaint);
}

}  // namespace

std::vector<std::string> UnavailableData(const Setting& data, const JobConfig& job) {
  std::vector<std::string> problems;
  if (data["train"].HasValue() != job.Trains()) return problems;
  for (const Entry& entry : Entries(data, job)) {
    const Setting name = entry["dataset_name"];
    if (FindLocalDataset(name, job) || NeedsTheHub(entry, job)) continue;
    if (const char* reason = WhyUnavailable(name.PeekText().value_or(""), job)) {
      AddOnce(problems, name.Complaint(absl::StrCat(reason, "; ", NamesThatWork(job))));
    }
  }
  return problems;
}

void ReadData(const Setting& data, JobConfig& job) {
  DataConfig& config = job.data;
  const int64_t longest = job.policy.generation.max_model_len;
  if (job.bench) {
    config.max_input_seq_length = longest;
    return;
  }
  if (job.Trains()) {
    ReadTrainingEntries(data, job, config);
  } else {
    config.validation.push_back(ReadDataset(Entry(data, data), job));
  }
  for (const Entry& entry : Entries(data, job)) {
    if (const auto complaint = NeedsTheHub(entry, job)) AddOnce(config.on_the_hub, *complaint);
  }
  if (job.UsesPairs()) ReadNamedValidation(data, config);
  if (!job.Generates()) {
    data["add_bos"].Read(config.add_bos);
    data["add_eos"].Read(config.add_eos);
    data["add_generation_prompt"].Read(config.add_generation_prompt);
  }
  std::optional<int64_t> limit;
  data["max_input_seq_length"].Read(limit, kCount);
  config.max_input_seq_length = std::min(longest, limit.value_or(longest));
}

EnvConfig ReadEnvironment(const Setting& root, const JobConfig& job) {
  EnvConfig config;
  const std::vector<Entry> entries = Entries(root["data"], job);
  for (const Entry& entry : entries) {
    const Setting name = entry["env_name"];
    EnvironmentKind kind = EnvironmentKind::kMath;
    if (name.HasValue()) {
      name.ReadChoice(kind,
                      {{"math", EnvironmentKind::kMath}, {"math_multi_reward", EnvironmentKind::kMathMultiReward}});
    }
    if (&entry != entries.data() && kind != config.kind) {
      name.Reject("several environments in one job are not implemented yet; set data.default.env_name alone");
    }
    config.kind = kind;
  }
  if (config.kind == EnvironmentKind::kMath) {
    root["env.math.math_verify_impl"].ReadChoice(config.math_verifier,
                                                 {{"hf_math_verify", MathVerifier::kHfMathVerify},
                                                  {"dapo_math_verify", MathVerifier::kDapoMathVerify},
                                                  {"last_number", MathVerifier::kLastNumber}});
  }
  return config;
}

}  // namespace reins::config
