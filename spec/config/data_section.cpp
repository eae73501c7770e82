#include <absl/strings/str_cat.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "spec/config/data_source.h"
#include "spec/config/dataset_names.h"
#include "spec/config/sections.h"

namespace reins::config {
namespace {

constexpr const char* kPuzzleEnvironment = "sliding_puzzle_game";
constexpr int64_t kTrainingPuzzles = 1'000'000;
constexpr int64_t kValidationPuzzles = 1024;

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
    case DatasetKind::kOpenAi:
      entry["chat_key"].Read(config.chat_key);
      entry["system_key"].Read(config.system_key);
      entry["system_prompt"].Read(config.system_prompt);
      break;
    case DatasetKind::kBinaryPreference:
      entry["prompt_key"].Read(config.prompt_key);
      entry["chosen_key"].Read(config.chosen_key);
      entry["rejected_key"].Read(config.rejected_key);
      break;
    case DatasetKind::kPreference:
    case DatasetKind::kOpenAssistant:
    case DatasetKind::kHelpSteer3:
    case DatasetKind::kRefCoco:
      break;
    case DatasetKind::kGsm8k:
      entry["extract_answer"].Read(config.extract_answer);
      [[fallthrough]];
    default:
      entry[entry["problem_key"].HasValue() ? "problem_key" : "input_key"].Read(config.input_key);
      if (const Setting key = entry[entry["solution_key"].HasValue() ? "solution_key" : "output_key"];
          key.HasValue() || !key.IsSet()) {
        key.Read(config.output_key);
      }
  }
  if (entry["tool_key"].IsSet()) entry["tool_key"].Read(config.tool_key);
}

DataSource ReadLocations(const Setting& path) {
  DataSource source{.key = path.Key()};
  for (const Setting& item : path.Items()) {
    item.Require("name a file, a folder, a URL or a repository on the hub");
    source.locations.push_back(item.ReadInputPath(PathKind::kFiles).value_or(""));
  }
  if (source.locations.empty()) path.Reject("name a file, a folder, a URL or a repository on the hub");
  return source;
}

void ReadSubsetAndSplit(const Entry& entry, const NamedSet& set, DataSource& source) {
  source.subsets = absl::StrSplit(set.subsets, ' ', absl::SkipEmpty());
  source.subset_asked = entry["subset"].HasValue();
  if (source.subset_asked) {
    source.subsets.resize(1);
    entry["subset"].Read(source.subsets.front());
  }
  source.split = set.split;
  source.split_asked = entry["split"].HasValue();
  if (source.split_asked) entry["split"].Read(source.split);
  if (source.split.find('[') != std::string::npos) {
    entry["split"].Reject("slices are not implemented; for a part of the rows, set max_samples");
  }
  for (std::string& location : source.locations) {
    // GSM8K's own repository has train_socratic.jsonl beside train.jsonl.
    const std::filesystem::path file = std::filesystem::path(location) / (source.split + ".jsonl");
    std::error_code ignored;
    if (set.kind == DatasetKind::kGsm8k && std::filesystem::exists(file, ignored)) location = file;
  }
  if (set.kind == DatasetKind::kClevr && source.locations.front() == set.location) {
    if (source.split != "train" && source.split != "valA" && source.split != "valB") {
      entry["split"].Reject("use train, valA or valB");
    }
    source.split = "train";  // Each is a repository of its own.
  }
}

void ReadOptionsOfSource(const Entry& entry, DatasetKind kind, DataSource& source) {
  if (entry["file_format"].HasValue()) {
    entry["file_format"].ReadChoice(source.file_format.emplace(), {{"json", FileFormat::kJson},
                                                                   {"jsonl", FileFormat::kJson},
                                                                   {"csv", FileFormat::kCsv},
                                                                   {"parquet", FileFormat::kParquet},
                                                                   {"arrow", FileFormat::kArrow},
                                                                   {"text", FileFormat::kText}});
  }
  if (entry["skip_bad_rows"].HasValue()) entry["skip_bad_rows"].Read(source.skip_bad_rows);
  if (entry["image_key"].IsSet()) entry["image_key"].Read(source.image_key);
  if (kind == DatasetKind::kRefCoco) source.coco_folder = entry["download_dir"].ReadInputPath(PathKind::kFolder);
  if (kind == DatasetKind::kNuminaMath) {
    entry["verifiable_only"].Read(source.verifiable_only);
    entry["require_valid"].Read(source.require_valid);
  }
}

// `path` takes the place of a published set's own location.
void ReadSource(const Entry& entry, const Setting& path, const NamedSet& set, DatasetConfig& config) {
  DataSource source = path.HasValue() || set.location.empty()
                          ? ReadLocations(path)
                          : DataSource{.locations = {set.location}, .key = entry["dataset_name"].Key()};
  source.skip_bad_rows = !path.HasValue();  // Nobody can mend a published set.
  ReadSubsetAndSplit(entry, set, source);
  ReadOptionsOfSource(entry, set.kind, source);
  config.source = std::make_shared<const DataSource>(std::move(source));
  config.input_key = set.input_key;
  config.output_key = set.output_key;
  ReadColumns(entry, config);
}

void ReadPromptFiles(const Entry& entry, DatasetConfig& config) {
  config.prompt_file = entry["prompt_file"].ReadInputPath(PathKind::kFile);
  config.system_prompt_file = entry["system_prompt_file"].ReadInputPath(PathKind::kFile);
}

std::optional<NamedSet> NamedSetOf(const Entry& entry, const JobConfig& job) {
  return FindNamedSet(entry["dataset_name"].PeekText().value_or(""), entry["split"].PeekText().value_or(""), job);
}

const char* OwnFileDataset(const JobConfig& job) {
  return job.UsesPairs() ? "BinaryPreferenceDataset" : "ResponseDataset";
}

void ReadRows(const Entry& entry, const JobConfig& job, DatasetConfig& config) {
  const Setting name = entry["dataset_name"];
  const std::optional<NamedSet> set = NamedSetOf(entry, job);
  if (!name.HasValue() && job.Trains() && entry.own()["data_path"].HasValue()) {
    name.Reject(absl::StrCat("for a file of your own, use ", OwnFileDataset(job), ". In all, ", NamesThatWork(job)));
  }
  if (!name.HasValue() || (!set && job.Trains())) name.Reject(NamesThatWork(job));
  if (set) {
    name.ReadAny();
    config.kind = set->kind;
  }
  if (entry.own()["data_path"].HasValue() && (!set || IsGenerated(config.kind))) {
    entry["data_path"].Reject(absl::StrCat("to read that file, add ", name.Key(), "=", OwnFileDataset(job)));
  }
  if (entry["processor"].PeekText() == "multichoice_qa_processor" && !IsMultipleChoice(config.kind)) {
    entry["processor"].Reject("that is for the rows of mmlu, mmlu_pro and gpqa; name one of those, with a data_path");
  }
  if (config.kind == DatasetKind::kArithmetic) {
    config.arithmetic = ReadArithmetic(entry);
  } else if (config.kind == DatasetKind::kSlidingPuzzle) {
    config.env_name = kPuzzleEnvironment;
    config.arithmetic.size = config.key.starts_with("data.train") ? kTrainingPuzzles : kValidationPuzzles;
    entry["size"].Read(config.arithmetic.size, kCount);
  } else {
    ReadSource(entry, set ? entry["data_path"] : name, set.value_or(NamedSet()), config);
  }
}

DatasetConfig ReadDataset(const Entry& entry, const JobConfig& job) {
  DatasetConfig config;
  config.key = entry.own().Key();
  ReadRows(entry, job, config);
  if (job.Generates() && entry["env_name"].HasValue()) entry["env_name"].Read(config.env_name);
  if (entry["max_samples"].HasValue()) entry["max_samples"].Read(config.max_samples, kOneOrMore);
  ReadPromptFiles(entry, config);
  entry["repeat"].Read(config.repeat, kCount);
  std::optional<int64_t> seed;
  if (entry["seed"].IsSet()) entry["seed"].Read(seed, WholeRange{.least = 0});
  config.seed = seed ? static_cast<uint64_t>(*seed) : job.loop.seed;
  return config;
}

double ReadSplitSize(const Setting& setting, double absent) {
  std::optional<double> size = absent;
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
    config.train.back().split_validation_size =
        ReadSplitSize(entry["split_validation_size"], NamedSetOf(entry, job)->held_out);
  }
  if (config.train.empty()) {
    data["train"].Reject(absl::StrCat("name the training data, such as {dataset_name: ", OwnFileDataset(job),
                                      ", data_path: train.jsonl}"));
  }
  for (const Setting& item : data["validation"].Items()) {
    config.validation.push_back(ReadDataset(Entry(item, data["default"]), job));
    if (const Setting split = item["split_validation_size"]; split.IsSet() && ReadSplitSize(split, 0) > 0) {
      split.Reject("only a data.train entry can hold rows out");
    }
  }
  data["shuffle"].Read(config.shuffle);
}

// NeMo RL's recipe for the puzzle defines its environment, and inherits math data that its own program never opens.
bool BringsItsOwnPuzzles(const Setting& root, const JobConfig& job) {
  if (!job.Trains() || !job.Generates() || !root["env"][kPuzzleEnvironment].HasValue()) return false;
  return std::ranges::none_of(Entries(root["data"], job), [&](const Entry& entry) {
    const std::optional<NamedSet> set = NamedSetOf(entry, job);
    return entry["env_name"].PeekText() == kPuzzleEnvironment || entry["data_path"].HasValue() ||
           (set && IsGenerated(set->kind));
  });
}

DatasetConfig Puzzles(int64_t size, const JobConfig& job) {
  return {.key = absl::StrCat("env.", kPuzzleEnvironment),
          .kind = DatasetKind::kSlidingPuzzle,
          .env_name = kPuzzleEnvironment,
          .seed = job.loop.seed,
          .arithmetic = {.size = size}};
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
    set.source = std::make_shared<const DataSource>(ReadLocations(path));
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
    if (const char* reason = WhyUnavailable(name.PeekText().value_or(""), job)) {
      AddOnce(problems, name.Complaint(absl::StrCat(reason, "; ", NamesThatWork(job))));
    }
  }
  return problems;
}

void ReadData(const Setting& root, JobConfig& job) {
  const Setting data = root["data"];
  DataConfig& config = job.data;
  const int64_t longest = job.policy.generation.max_model_len;
  if (job.bench) {
    config.max_input_seq_length = longest;
    return;
  }
  if (BringsItsOwnPuzzles(root, job)) {
    config.train.push_back(Puzzles(kTrainingPuzzles, job));
    config.validation.push_back(Puzzles(kValidationPuzzles, job));
    data["shuffle"].Read(config.shuffle);
  } else if (job.Trains()) {
    ReadTrainingEntries(data, job, config);
  } else {
    config.validation.push_back(ReadDataset(Entry(data, data), job));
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

}  // namespace reins::config
