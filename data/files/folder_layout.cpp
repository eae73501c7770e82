#include "data/files/folder_layout.h"

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/numbers.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "data/files/records.h"
#include "spec/config/file_pattern.h"
#include "spec/config/yaml.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

using Names = std::vector<std::string>;
using Splits = std::map<std::string, Names>;

constexpr size_t kMostCardBytes = size_t{16} << 20U;
constexpr std::array<std::string_view, 5> kDescriptions{"config.json", "dataset_dict.json", "dataset_info.json",
                                                        "dataset_infos.json", "state.json"};
// The first of each is the split's name.
constexpr std::array kSplitWords{"train training", "validation valid dev val", "test testing eval evaluation"};

Names WordsFor(const std::string& split) {
  for (const char* words : kSplitWords) {
    Names names = absl::StrSplit(words, ' ');
    if (std::ranges::count(names, split) > 0) return names;
  }
  return {split};
}

bool HasWord(std::string_view text, const std::string& word) {
  const auto is_edge = [&](size_t at) { return at >= text.size() || !absl::ascii_isalpha(text[at]); };
  for (size_t at = text.find(word); at != std::string_view::npos; at = text.find(word, at + 1)) {
    if (is_edge(at - 1) && is_edge(at + word.size())) return true;
  }
  return false;
}

// A name such as train-00002-of-00005.parquet.
struct Shard {
  std::string before;
  int64_t of = 0;
};

std::optional<Shard> AsShard(const std::string& file) {
  constexpr size_t kDigits = 5;
  constexpr std::string_view kOf = "-of-";
  const size_t of = file.rfind(kOf);
  if (of == std::string::npos || of <= kDigits || file[of - kDigits - 1] != '-') return std::nullopt;
  Shard shard{file.substr(0, of - kDigits - 1)};
  int64_t number = 0;
  const bool numbered = absl::SimpleAtoi(file.substr(of - kDigits, kDigits), &number) &&
                        absl::SimpleAtoi(file.substr(of + kOf.size(), kDigits), &shard.of);
  return numbered ? std::optional(shard) : std::nullopt;
}

std::string Listed(Names names) {
  constexpr size_t kMostListed = 20;
  if (names.size() > kMostListed) {
    names.resize(kMostListed);
    names.emplace_back("...");
  }
  return absl::StrJoin(names, ", ");
}

Json Member(const Json& object, const char* key) { return object.contains(key) ? object[key] : Json(); }

std::string TextOf(const Json& value) { return value.is_string() ? value.get<std::string>() : value.dump(); }

Json AsList(const Json& value) { return value.is_array() || value.is_null() ? value : Json::array({value}); }

class Chooser {
 public:
  Chooser(const FileTree& tree, const DataSource& source) : tree_(tree), source_(source), configs_(ReadConfigs()) {}

  // An empty `subset` is the default one.
  Names Choose(const std::string& subset) const {
    if (!configs_.empty() && !Has("dataset_dict.json")) return FromCard(ConfigOf(subset));
    if (subset.empty()) return FromFolder(tree_.folders_are_subsets ? OnlyFolder() : "");
    if (!DataFiles(subset + "/**").empty()) return FromFolder(subset + "/");
    if (Names named = DataFiles(subset + ".*"); !named.empty()) return named;
    if (source_.subset_asked) Fail(absl::StrCat("has no subset ", subset, ": no folder or file has that name"));
    return Choose("");
  }

  // A download or a copy that was cut off leaves some out.
  void RequireEveryShard(const Names& files) const {
    std::map<std::pair<std::string, int64_t>, int64_t> counts;
    for (const std::string& file : files) {
      if (const std::optional<Shard> shard = AsShard(file)) ++counts[{shard->before, shard->of}];
    }
    for (const auto& [shards, count] : counts) {
      if (count >= shards.second) continue;
      Fail(absl::StrCat("has only ", count, " of the ", shards.second, " files of ", shards.first,
                        "; get the rest or, to use that part, name its files with a pattern"));
    }
  }

 private:
  bool Has(const std::string& file) const { return std::ranges::count(tree_.files, file) > 0; }

  [[noreturn]] void Fail(const std::string& problem) const {
    throw ConfigError(source_.key, absl::StrCat(tree_.name, " ", problem));
  }

  Names DataFiles(const std::string& pattern) const {
    Names files;
    std::ranges::copy_if(tree_.files, std::back_inserter(files), [&](const std::string& file) {
      const bool is_data = FormatOf(file) && std::ranges::count(kDescriptions, fs::path(file).filename().string()) == 0;
      return is_data && MatchesPattern(pattern, file);
    });
    return files;
  }

  // Only that key of the card's YAML is parsed, since the rest may hold anything.
  Json ReadConfigs() const {
    if (!Has("README.md")) return nullptr;
    const fs::path card = tree_.open("README.md");
    const Names lines = absl::StrSplit(ReadText(card, kMostCardBytes), '\n');
    if (absl::StripAsciiWhitespace(lines.front()) != "---") return nullptr;
    std::string yaml;
    bool inside = false;
    for (size_t i = 1; i < lines.size() && !lines[i].starts_with("---"); ++i) {
      if (absl::ascii_isalpha(lines[i][0])) inside = lines[i].starts_with("configs:");
      absl::StrAppend(&yaml, "\n", inside ? lines[i] : "");
    }
    config::SizeBudget budget;
    Json configs = Member(config::ParseYaml(yaml, card, budget), "configs");
    return configs.is_array() && !configs.empty() && configs[0].is_object() ? configs : Json();
  }

  const Json& ConfigOf(const std::string& subset) const {
    Names names;
    for (const Json& config : configs_) {
      const std::string& name = names.emplace_back(TextOf(Member(config, "config_name")));
      if (subset.empty() ? name == "default" || Member(config, "default") == true : name == subset) return config;
    }
    if (names.size() == 1 && !source_.subset_asked) return configs_[0];
    Fail(absl::StrCat(subset.empty() ? "has no default subset" : "has no subset " + subset, "; set subset to one of ",
                      Listed(names)));
  }

  std::string OnlyFolder() const {
    std::set<std::string> folders;
    for (const std::string& file : DataFiles("*/**")) folders.insert(file.substr(0, file.find('/')));
    if (folders.contains("default")) return "default/";
    if (folders.size() > 1)
      Fail("has no default subset; set subset to one of " + Listed({folders.begin(), folders.end()}));
    return folders.empty() ? "" : *folders.begin() + "/";
  }

  Names FromCard(const Json& config) const {
    const std::string folder = Member(config, "data_dir").is_string() ? TextOf(config["data_dir"]) + "/" : "";
    if (Member(config, "data_files").empty()) return FromFolder(folder);
    Splits patterns;
    for (const Json& item : AsList(config["data_files"])) {
      Names& of_split = patterns[item.is_object() ? TextOf(Member(item, "split")) : "train"];
      for (const Json& path : item.is_object() ? AsList(Member(item, "path")) : AsList(item)) {
        of_split.push_back(folder + TextOf(path));
      }
    }
    Names files;
    for (const std::string& pattern : SplitOf(patterns)) {
      const Names found = DataFiles(pattern);
      if (found.empty()) Fail(absl::StrCat("has no data file at ", pattern, ", which its README.md names"));
      files.insert(files.end(), found.begin(), found.end());
    }
    return files;
  }

  const Names& SplitOf(const Splits& splits) const {
    if (splits.contains(source_.split)) return splits.at(source_.split);
    Names names;
    for (const auto& [name, files] : splits) names.push_back(name);
    Fail(absl::StrCat("has no split ", source_.split, "; set split to one of ", Listed(names)));
  }

  Names FromFolder(const std::string& folder) const {
    if (Has(folder + "dataset_dict.json")) {
      Splits folders;
      for (const Json& split : Member(ReadJson(tree_.open(folder + "dataset_dict.json")), "splits")) {
        folders[TextOf(split)] = {absl::StrCat(folder, TextOf(split), "/")};
      }
      return FromSavedSet(SplitOf(folders).front());
    }
    if (Has(folder + "state.json") && Has(folder + "dataset_info.json")) return FromSavedSet(folder);

    const Names files = OfOneFormat(DataFiles(folder + "**"));
    Splits splits = ShardedSplits(files, folder + "data/");
    if (splits.empty()) splits = SplitsByWord(files, folder.size(), /*in_folders=*/true);
    if (splits.empty()) splits = SplitsByWord(files, folder.size(), /*in_folders=*/false);
    if (splits.empty()) splits[source_.split_asked ? "train" : source_.split] = files;
    return SplitOf(splits);
  }

  // Its other Arrow files are what `map` and `filter` have cached.
  Names FromSavedSet(const std::string& folder) const {
    Names files;
    for (const Json& item : Member(ReadJson(tree_.open(folder + "state.json")), "_data_files")) {
      files.push_back(folder + TextOf(Member(item, "filename")));
      if (!Has(files.back())) Fail(absl::StrCat("lacks ", files.back(), ", which its state.json names"));
    }
    if (files.empty()) Fail("has a state.json that names no file");
    return files;
  }

  Names OfOneFormat(Names files) const {
    const auto is_text = [](const std::string& file) { return FormatOf(file) == FileFormat::kText; };
    if (source_.file_format) {
      std::erase_if(files, [&](const std::string& file) { return FormatOf(file) != source_.file_format; });
    } else if (!std::ranges::all_of(files, is_text)) {
      std::erase_if(files, is_text);
    }
    if (files.empty()) {
      const auto is_script = [](const std::string& file) { return file.ends_with(".py"); };
      Fail(std::ranges::any_of(tree_.files, is_script)
               ? "has a loading script, which is not run. For the hub's Parquet copy, put @~parquet after its name"
               : "has no JSON, CSV, Parquet, Arrow or text file");
    }
    return files;
  }

  static Splits ShardedSplits(const Names& files, const std::string& folder) {
    Splits splits;
    for (const std::string& file : files) {
      const std::optional<Shard> shard = file.starts_with(folder) ? AsShard(file.substr(folder.size())) : std::nullopt;
      if (shard && !absl::StrContains(shard->before, '/')) splits[shard->before].push_back(file);
    }
    return splits;
  }

  Splits SplitsByWord(const Names& files, size_t top, bool in_folders) const {
    Names names{source_.split};
    for (const char* words : kSplitWords) {
      const std::string name(words, std::string_view(words).find(' '));
      if (WordsFor(source_.split).front() != name) names.push_back(name);
    }
    Splits splits;
    for (const std::string& name : names) {
      const Names words = WordsFor(name);
      for (const std::string& file : files) {
        const fs::path path = absl::AsciiStrToLower(file.substr(top));
        const std::string text = in_folders ? path.parent_path() : path.filename();
        const auto names_it = [&](const std::string& word) { return HasWord(text, absl::AsciiStrToLower(word)); };
        if (std::ranges::any_of(words, names_it)) splits[name].push_back(file);
      }
    }
    return splits;
  }

  const FileTree& tree_;
  const DataSource& source_;
  Json configs_;
};

}  // namespace

std::vector<std::string> ChooseFiles(const FileTree& tree, const DataSource& source) {
  const Chooser chooser(tree, source);
  Names files;
  std::set<std::string> seen;
  for (const std::string& subset : source.subsets.empty() ? Names{""} : source.subsets) {
    for (const std::string& file : chooser.Choose(subset)) {
      if (seen.insert(file).second) files.push_back(file);
    }
  }
  const auto other =
      std::ranges::find_if(files, [&](const auto& file) { return FormatOf(file) != FormatOf(files[0]); });
  if (other != files.end()) {
    throw ConfigError(source.key, absl::StrCat(tree.name, " has both ", files[0], " and ", *other,
                                               ", which may be the ", "same rows; set file_format, or name the files"));
  }
  chooser.RequireEveryShard(files);
  return files;
}

}  // namespace reins
