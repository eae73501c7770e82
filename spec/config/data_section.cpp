#include <absl/strings/str_cat.h>

#include <algorithm>
#include <cmath>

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

void ReadFileDataset(const Entry& entry, DatasetConfig& config) {
  entry["data_path"].Require("name a JSON Lines file; downloading data sets is not implemented");
  config.data_path = entry["data_path"].ReadInputPath(PathKind::kFile).value_or("");
  if (config.kind == DatasetKind::kGsm8k) {
    config.input_key = "question";
    config.output_key = "answer";
    entry["extract_answer"].Read(config.extract_answer);
  }
  entry["input_key"].Read(config.input_key);
  entry["output_key"].Read(config.output_key);

  // A file has no splits to choose among, but a slice such as train[:100] would drop rows.
  std::string split = "train";
  if (entry["split"].HasValue()) entry["split"].Read(split);
  if (split.find('[') != std::string::npos)
    entry["split"].Reject("slices are not implemented; all of data_path is read");
  if (config.kind == DatasetKind::kGsm8k && std::filesystem::is_directory(config.data_path)) {
    config.data_path /= split + ".jsonl";
  }
}

DatasetConfig ReadDataset(const Entry& entry, uint64_t job_seed) {
  DatasetConfig config;
  config.key = entry.own().Key();
  entry["dataset_name"].Require("use ResponseDataset or gsm8k with a data_path, or arithmetic");
  entry["dataset_name"].ReadChoice(config.kind, {{"ResponseDataset", DatasetKind::kResponse},
                                                 {"gsm8k", DatasetKind::kGsm8k},
                                                 {"GSM8K", DatasetKind::kGsm8k},
                                                 {"arithmetic", DatasetKind::kArithmetic}});
  if (config.kind != DatasetKind::kArithmetic) {
    ReadFileDataset(entry, config);
  } else if (entry.own()["data_path"].HasValue()) {
    entry["data_path"].Reject("arithmetic writes its own questions; to read a file, use dataset_name ResponseDataset");
  } else {
    config.arithmetic = ReadArithmetic(entry);
  }
  config.prompt_file = entry["prompt_file"].ReadInputPath(PathKind::kFile);
  config.system_prompt_file = entry["system_prompt_file"].ReadInputPath(PathKind::kFile);
  entry["repeat"].Read(config.repeat, kCount);
  std::optional<int64_t> seed;
  if (entry["seed"].IsSet()) entry["seed"].Read(seed, WholeRange{.least = 0});
  config.seed = seed ? static_cast<uint64_t>(*seed) : job_seed;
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

}  // namespace

DataConfig ReadData(const Setting& data, const JobConfig& job) {
  DataConfig config;
  config.max_input_seq_length = job.policy.generation.max_model_len;
  if (job.bench) return config;

  for (const Setting& item : data["train"].Items()) {
    const Entry entry(item, data["default"]);
    config.train.push_back(ReadDataset(entry, job.loop.seed));
    config.train.back().split_validation_size = ReadSplitSize(entry["split_validation_size"]);
  }
  if (config.train.empty()) {
    data["train"].Reject("name the training data, such as {dataset_name: ResponseDataset, data_path: train.jsonl}");
  }
  for (const Setting& item : data["validation"].Items()) {
    config.validation.push_back(ReadDataset(Entry(item, data["default"]), job.loop.seed));
    if (const Setting split = item["split_validation_size"]; split.IsSet() && ReadSplitSize(split) > 0) {
      split.Reject("only a data.train entry can hold rows out");
    }
  }
  data["shuffle"].Read(config.shuffle);

  std::optional<int64_t> limit;
  data["max_input_seq_length"].Read(limit, kCount);
  if (limit) config.max_input_seq_length = std::min(config.max_input_seq_length, *limit);
  return config;
}

}  // namespace reins::config
