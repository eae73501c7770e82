#include "data/sets/dataset.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <openssl/evp.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <unordered_map>
#include <unordered_set>

#include "base/error.h"
#include "base/files.h"
#include "data/sets/arithmetic.h"
#include "data/sets/preference_rows.h"
#include "data/sets/response_rows.h"
#include "data/shuffle.h"
#include "data/text/unicode.h"

namespace reins {
namespace {

constexpr int64_t kMostRows = 100'000'000;
constexpr uint64_t kSplitStream = 1;
constexpr uint64_t kValidationStream = 2;

struct NamedSet {
  DatasetKind kind;
  std::vector<Row> (*read)(const DatasetConfig&, RowUse);
};

constexpr std::array kSets{
    NamedSet{DatasetKind::kResponse, ReadResponseRows},
    NamedSet{DatasetKind::kGsm8k, ReadGsm8kRows},
    NamedSet{DatasetKind::kArithmetic, MakeArithmeticRows},
    NamedSet{DatasetKind::kOpenAi, ReadOpenAiRows},
    NamedSet{DatasetKind::kBinaryPreference, ReadBinaryPreferenceRows},
    NamedSet{DatasetKind::kPreference, ReadRankedPreferenceRows},
};

// With line ends as Python reads them, so that a file saved on Windows gives the same tokens.
std::string ReadPromptFile(const std::filesystem::path& file) {
  const std::string text = ReadText(file);
  if (FindBrokenUtf8(text) != std::string::npos) throw InputError(file.string() + " is not UTF-8; save it as UTF-8");
  return absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}});
}

Dataset OpenEntry(const DatasetConfig& entry, RowUse use) {
  const auto source = std::make_shared<RowSource>();
  source->name = entry.data_path.empty() ? entry.key : entry.data_path.string();
  if (entry.prompt_file) source->prompt_format = {ReadPromptFile(*entry.prompt_file), entry.prompt_file->string()};
  if (entry.system_prompt_file) source->system_prompt = ReadPromptFile(*entry.system_prompt_file);

  const auto* set = std::ranges::find(kSets, entry.kind, &NamedSet::kind);
  REINS_CHECK(set != kSets.end());
  Dataset rows;
  for (Row& row : set->read(entry, use)) {
    row.source = source;
    rows.push_back(std::make_shared<const Row>(std::move(row)));
  }
  return rows;
}

size_t HeldOutCount(const DatasetConfig& entry, size_t rows) {
  const double size = entry.split_validation_size;
  const double count = size < 1 ? std::ceil(size * static_cast<double>(rows)) : size;
  if (count >= static_cast<double>(rows)) {
    throw ConfigError(entry.key + ".split_validation_size",
                      absl::StrCat(size, " would leave none of the ", rows, " rows for training; lower it"));
  }
  return static_cast<size_t>(count);
}

// Moves a random part of the rows to `held_out`, in random order, so that any leading part of it is a fair sample.
// A family moves whole, and only if it fits the count.
void HoldOut(const DatasetConfig& entry, Dataset& rows, Dataset& held_out) {
  size_t wanted = HeldOutCount(entry, rows.size());
  if (wanted == 0) return;
  std::unordered_map<std::string, std::vector<int64_t>> families;
  for (int64_t i = 0; i < std::ssize(rows); ++i) {
    if (!rows[i]->family.empty()) families[rows[i]->family].push_back(i);
  }
  for (const int64_t chosen : Permutation(rows.size(), SubKey(entry.seed, kSplitStream))) {
    if (wanted == 0) break;
    if (rows[chosen] == nullptr) continue;
    const std::vector<int64_t> members =
        rows[chosen]->family.empty() ? std::vector{chosen} : families[rows[chosen]->family];
    // Only the first of a family stands for it, or larger families would be held out more often.
    if (members.front() != chosen || members.size() > wanted) continue;
    for (const int64_t member : members) held_out.push_back(std::move(rows[member]));
    wanted -= members.size();
  }
  std::erase(rows, nullptr);
}

void AppendRepeated(const DatasetConfig& entry, const Dataset& rows, Dataset& all) {
  if (entry.repeat > (kMostRows - std::ssize(all)) / std::ssize(rows)) {
    throw ConfigError(entry.key + ".repeat",
                      absl::StrCat("the data would have more than ", kMostRows, " rows; lower it"));
  }
  for (int64_t i = 0; i < entry.repeat; ++i) all.insert(all.end(), rows.begin(), rows.end());
}

// Separate generated entries draw from the same questions.
void DropValidationFamilies(JobData& data) {
  std::unordered_set<std::string> held_out;
  for (const auto& row : data.validation) held_out.insert(row->family);
  std::erase_if(data.train, [&](const auto& row) { return !row->family.empty() && held_out.contains(row->family); });
}

}  // namespace

std::string Row::Location() const { return absl::StrCat(source->name, ":", line); }

RowUse RowUseOf(const JobConfig& job) {
  if (job.Generates()) return RowUse::kGrading;
  return job.UsesPairs() ? RowUse::kPreference : RowUse::kImitation;
}

JobData OpenData(const DataConfig& config, RowUse use) {
  JobData data;
  for (const DatasetConfig& entry : config.train) {
    Dataset rows = OpenEntry(entry, use);
    HoldOut(entry, rows, data.validation);
    AppendRepeated(entry, rows, data.train);
  }
  for (DatasetConfig entry : config.validation) {
    entry.seed = SubKey(entry.seed, kValidationStream);  // Or it would generate the training questions again.
    Dataset& set = entry.set_name == kDefaultSetName ? data.validation : data.named_validation[entry.set_name];
    AppendRepeated(entry, OpenEntry(entry, use), set);
  }
  DropValidationFamilies(data);
  return data;
}

std::string Fingerprint(const Dataset& rows) {
  const std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> hash(EVP_MD_CTX_new(), EVP_MD_CTX_free);
  REINS_CHECK(hash != nullptr && EVP_DigestInit_ex(hash.get(), EVP_sha256(), nullptr) == 1);
  const auto add = [&](const std::string& part) {
    const std::string length = absl::StrCat(part.size(), ":");
    REINS_CHECK(EVP_DigestUpdate(hash.get(), length.data(), length.size()) == 1 &&
                EVP_DigestUpdate(hash.get(), part.data(), part.size()) == 1);
  };
  for (const auto& row : rows) {
    add(row->source->prompt_format.Apply("\x01"));
    add(row->source->system_prompt ? "+" + *row->source->system_prompt : "");
    add(row->messages);
    add(row->tools);
    add(row->ground_truth);
    for (const std::string& ending : row->endings) add(ending);
  }
  std::array<unsigned char, EVP_MAX_MD_SIZE> digest{};
  unsigned size = 0;
  REINS_CHECK(EVP_DigestFinal_ex(hash.get(), digest.data(), &size) == 1);
  return absl::BytesToHexString(std::string(digest.begin(), digest.begin() + size));
}

}  // namespace reins
