// From a job's entries to its training and validation rows.

#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <unordered_set>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/pulse.h"
#include "data/files/records.h"
#include "data/sets/arithmetic.h"
#include "data/sets/file_rows.h"
#include "data/sets/puzzles.h"
#include "data/sets/stored_rows.h"
#include "data/shuffle.h"
#include "data/text/unicode.h"
#include "spec/config/dataset_names.h"
#include "spec/config/env_config.h"
#include "spec/config/file_pattern.h"

namespace reins {
namespace {

constexpr int64_t kMostRows = 100'000'000;
constexpr size_t kMostPromptFileBytes = size_t{16} << 20U;
constexpr uint64_t kSplitStream = 1;
constexpr uint64_t kValidationStream = 2;
constexpr uint64_t kSampleStream = 3;

struct OpenedEntry {
  DatasetPart part;
  std::vector<std::string> families;  // Of the table's rows, if they have any.

  const std::string& FamilyAt(int64_t position) const { return families[part.rows[position]]; }
};

// With line ends as Python reads them, so that a file saved on Windows gives the same tokens.
std::string ReadPromptFile(const std::filesystem::path& file) {
  const std::string text = ReadText(file, kMostPromptFileBytes);
  if (FindBrokenUtf8(text) != std::string::npos) throw InputError(file.string() + " is not UTF-8; save it as UTF-8");
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

RowSource SourceOf(const DatasetConfig& entry) {
  RowSource source{.name = entry.key, .env_name = entry.env_name};
  if (entry.prompt_file) {
    std::string text = ReadPromptFile(*entry.prompt_file);
    // NeMo RL's files for multiple choice are plain instructions, which the question follows.
    if (config::IsMultipleChoice(entry.kind) && text.find("{}") == std::string::npos) {
      text = absl::StrReplaceAll(text, {{"{", "{{"}, {"}", "}}"}}) + "\n\n{}";
    }
    source.prompt_format = {text, entry.prompt_file->string()};
  }
  if (entry.system_prompt_file) source.system_prompt = ReadPromptFile(*entry.system_prompt_file);
  return source;
}

std::shared_ptr<const RowTable> StoreArithmetic(const DatasetConfig& entry, RowUse use,
                                                std::vector<std::string>& families) {
  constexpr int64_t kRowsInABlock = 4096;
  const auto source = std::make_shared<const RowSource>(SourceOf(entry));
  const auto table = std::make_shared<StoredRows>();
  StoredRows::Block block(source);
  const auto store = [&] {
    table->Write(block);
    table->Append(std::exchange(block, StoredRows::Block(source)));
    Pulse();
  };
  DrawArithmeticRows(entry, use, [&](Row row) {
    families.push_back(row.family);
    table->Add({std::move(row)}, block);
    if (block.size() == kRowsInABlock) store();
  });
  store();
  return table;
}

// The start of Permutation(size, key), in memory for that part alone.
std::vector<int64_t> RandomPositions(int64_t count, int64_t size, uint64_t key) {
  std::vector<int64_t> positions = Permutation(count, key);
  for (int64_t i = count; i < size; ++i) {
    if (const uint64_t place = SubKey(key, i) % (i + 1); place < positions.size()) positions[place] = i;
  }
  return positions;
}

OpenedEntry OpenEntry(const DatasetConfig& entry, const JobConfig& job) {
  const RowUse use = RowUseOf(job);
  std::vector<std::string> families;
  std::shared_ptr<const RowTable> table;
  if (entry.kind == DatasetKind::kArithmetic) {
    table = StoreArithmetic(entry, use, families);
  } else if (entry.kind == DatasetKind::kSlidingPuzzle) {
    const auto* game = FindEnvironment<SlidingPuzzleEnvConfig>(job);
    table = MakePuzzles(entry, game != nullptr ? *game : SlidingPuzzleEnvConfig(), SourceOf(entry));
  } else {
    const bool needs_answer = use != RowUse::kGrading || job.environments.at(entry.env_name)->NeedsAnswers();
    table = ReadFileRows({entry, use, needs_answer}, SourceOf(entry));
  }
  RowChoice rows(table->size());
  if (entry.max_samples && *entry.max_samples < rows.size()) {
    std::vector<int64_t> sample = RandomPositions(*entry.max_samples, rows.size(), SubKey(entry.seed, kSampleStream));
    std::ranges::sort(sample);
    rows = rows.Only(std::move(sample));
  }
  return {{std::move(table), std::move(rows), entry.repeat}, std::move(families)};
}

int64_t HeldOutCount(const DatasetConfig& entry, int64_t rows) {
  const double size = entry.split_validation_size;
  const double count = size < 1 ? std::ceil(size * static_cast<double>(rows)) : size;
  if (count >= static_cast<double>(rows)) {
    throw ConfigError(entry.key + ".split_validation_size",
                      absl::StrCat(size, " would leave none of the ", rows, " rows for training; lower it"));
  }
  return static_cast<int64_t>(count);
}

// A family is taken whole, and only if it fits the count.
std::vector<int64_t> RandomFamilies(size_t count, const OpenedEntry& opened, uint64_t key) {
  std::unordered_map<std::string, std::vector<int64_t>> families;
  for (int64_t i = 0; i < opened.part.rows.size(); ++i) families[opened.FamilyAt(i)].push_back(i);
  std::vector<int64_t> positions;
  for (const int64_t chosen : Permutation(opened.part.rows.size(), key)) {
    const std::vector<int64_t>& members = families[opened.FamilyAt(chosen)];
    // Only the first of a family stands for it, or larger families would be held out more often.
    if (members.front() != chosen || positions.size() + members.size() > count) continue;
    positions.insert(positions.end(), members.begin(), members.end());
  }
  return positions;
}

// Takes a random part out of the rows. It is in random order, so that any leading part of it is a fair sample.
OpenedEntry HoldOut(const DatasetConfig& entry, OpenedEntry& opened) {
  RowChoice& rows = opened.part.rows;
  const int64_t count = HeldOutCount(entry, rows.size());
  const uint64_t key = SubKey(entry.seed, kSplitStream);
  const std::vector<int64_t> positions =
      opened.families.empty() ? RandomPositions(count, rows.size(), key) : RandomFamilies(count, opened, key);
  OpenedEntry held_out{{opened.part.table, rows.Only(positions)}, opened.families};
  rows = rows.Without(positions);
  return held_out;
}

// Separate generated entries draw from the same questions.
void DropFamiliesOf(const std::vector<OpenedEntry>& validation, std::vector<OpenedEntry>& train) {
  std::unordered_set<std::string> taken;
  for (const OpenedEntry& opened : validation) {
    for (int64_t i = 0; !opened.families.empty() && i < opened.part.rows.size(); ++i) taken.insert(opened.FamilyAt(i));
  }
  for (OpenedEntry& opened : train) {
    std::vector<int64_t> positions;
    for (int64_t i = 0; !opened.families.empty() && i < opened.part.rows.size(); ++i) {
      if (taken.contains(opened.FamilyAt(i))) positions.push_back(i);
    }
    opened.part.rows = opened.part.rows.Without(std::move(positions));
  }
}

void Append(const DatasetConfig& entry, OpenedEntry opened, std::vector<OpenedEntry>& set) {
  int64_t room = kMostRows;
  for (const OpenedEntry& earlier : set) room -= earlier.part.size();
  if (opened.part.rows.size() > room / opened.part.repeat) {
    throw ConfigError(entry.key + (opened.part.repeat > 1 ? ".repeat" : ".max_samples"),
                      absl::StrCat("the data would have more than ", kMostRows, " rows; lower it"));
  }
  set.push_back(std::move(opened));
}

// Unlike the name of a file, that of a folder or repository does not show the user which rows it gives.
bool TakesTheDefaultSplit(const DatasetConfig& entry) {
  if (!entry.source || entry.source->split_asked) return false;
  return std::ranges::all_of(entry.source->locations, [&](const std::string& location) {
    const bool is_gsm8k_split = entry.kind == DatasetKind::kGsm8k && location.ends_with("/train.jsonl");
    return is_gsm8k_split || (!FormatOf(location) && !IsPattern(location));
  });
}

void RefuseTrainingRowsUnawares(const DatasetConfig& validation, const std::vector<DatasetConfig>& train) {
  if (!TakesTheDefaultSplit(validation)) return;
  const DataSource& own = *validation.source;
  for (const DatasetConfig& entry : train) {
    const DataSource* other = entry.source.get();
    if (other == nullptr || other->locations != own.locations || other->subsets != own.subsets ||
        other->split != own.split) {
      continue;
    }
    throw ConfigError(validation.key + ".split",
                      absl::StrCat("it is not set, so the model would be validated on the rows of ", entry.key,
                                   ". Name another split, such as test; or ", own.split, ", if that is meant"));
  }
}

Dataset Joined(std::vector<OpenedEntry>& set) {
  std::vector<std::shared_ptr<const DatasetPart>> parts;
  parts.reserve(set.size());
  for (OpenedEntry& opened : set) parts.push_back(std::make_shared<const DatasetPart>(std::move(opened.part)));
  return Dataset(std::move(parts));
}

}  // namespace

RowUse RowUseOf(const JobConfig& job) {
  if (job.Generates()) return RowUse::kGrading;
  return job.UsesPairs() ? RowUse::kPreference : RowUse::kImitation;
}

JobData OpenData(const JobConfig& job) {
  for (const DatasetConfig& entry : job.data.validation) RefuseTrainingRowsUnawares(entry, job.data.train);
  std::vector<OpenedEntry> train;
  std::vector<OpenedEntry> validation;
  std::map<std::string, std::vector<OpenedEntry>> named;
  for (const DatasetConfig& entry : job.data.train) {
    OpenedEntry opened = OpenEntry(entry, job);
    if (entry.split_validation_size > 0) Append(entry, HoldOut(entry, opened), validation);
    Append(entry, std::move(opened), train);
  }
  for (DatasetConfig entry : job.data.validation) {
    entry.seed = SubKey(entry.seed, kValidationStream);  // Or it would generate the training questions again.
    Append(entry, OpenEntry(entry, job), entry.set_name == kDefaultSetName ? validation : named[entry.set_name]);
  }
  DropFamiliesOf(validation, train);

  JobData data{Joined(train), Joined(validation)};
  for (auto& [name, set] : named) data.named_validation[name] = Joined(set);
  return data;
}

}  // namespace reins
