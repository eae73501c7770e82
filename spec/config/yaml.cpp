#include "spec/config/yaml.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <yaml-cpp/emitter.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/parser.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <nlohmann/json.hpp>
#include <optional>
#include <sstream>

#include "base/error.h"
#include "base/secrets.h"
#include "spec/config/redaction.h"
#include "spec/config/scalars.h"

namespace reins::config {
namespace {

constexpr const char* kPlainTag = "?";
constexpr const char* kQuotedTag = "!";

std::string Place(const std::string& source, const YAML::Mark& mark) {
  return absl::StrCat(source, ":", mark.line + 1);
}

// With the line before, where the slip often is. Escapes bring out a tab or a no-break space.
std::string ShowLines(const std::string& text, const YAML::Mark& mark) {
  std::istringstream lines(text);
  std::string shown;
  std::string line;
  bool secret_follows = false;  // A key's value may be on the next line.
  for (int number = 0; number <= mark.line && std::getline(lines, line); ++number) {
    if (number < mark.line - 2) continue;
    const std::string cut = CutAtSecret(line);
    if (number >= mark.line - 1) {
      absl::StrAppend(&shown, shown.empty() ? "" : " and ", Show(secret_follows ? Json(kHidden) : Json(cut)));
    }
    secret_follows =
        cut != line && line.find_first_not_of(" \t\r>|-", cut.size() - kHidden.size()) == std::string::npos;
  }
  return shown;
}

// The slips that yaml-cpp's own words do not give away. It notices one on its line or the next.
const char* AdviseOnLines(const std::string& text, const YAML::Mark& mark) {
  std::istringstream lines(text);
  std::string line;
  for (int number = 0; number <= mark.line && std::getline(lines, line); ++number) {
    const size_t start = line.find_first_not_of(" \t");
    if (number < mark.line - 1 || start == std::string::npos) continue;
    if (line.find('\t') < start) return "Indent with spaces, not tabs";
    const size_t end = line.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_.", start);
    if (end == start || end >= line.size() - 1) continue;
    if (line[end] == '=' || (line[end] == ':' && !absl::ascii_isspace(line[end + 1]))) {
      return "Write each key as `key: value`, with a colon and a space";
    }
  }
  return "Check the indentation and the brackets there, and put quotes round text with a colon";
}

// Builds from the parser's events rather than from YAML::Node, so that an alias is counted before it is copied.
class TreeBuilder : public YAML::EventHandler {
 public:
  TreeBuilder(std::string source, SizeBudget& budget) : source_(std::move(source)), budget_(budget) {}

  Json TakeTree() { return std::move(tree_); }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override { OnScalar(mark, kPlainTag, anchor, "null"); }

  void OnScalar(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                const std::string& text) override {
    place_ = Place(source_, mark);
    Json value = ExpectsKey() ? Json(text) : Typed(tag, text);
    budget_.Spend(value, open_.size(), place_);
    if (ExpectsKey()) open_.back().key_merges = tag == kPlainTag && text == "<<";
    Add(std::move(value), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    place_ = Place(source_, mark);
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) throw ConfigError(place_, "an alias cannot be inside the value that it names");
    budget_.Spend(found->second, open_.size(), place_);
    Add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    Open(Json::array(), mark, tag, anchor);
  }
  void OnSequenceEnd() override { Close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    Open(Json::object(), mark, tag, anchor);
  }
  void OnMapEnd() override { Close(); }

 private:
  struct Container {
    Json value;
    YAML::anchor_t anchor;
    Json merged = Json::object();    // What `<<` brought in.
    std::optional<std::string> key;  // Read, and waiting for its value.
    bool key_merges = false;
  };

  bool ExpectsKey() const { return !open_.empty() && open_.back().value.is_object() && !open_.back().key; }

  Json Typed(const std::string& tag, const std::string& text) const {
    if (tag == kQuotedTag || tag == "tag:yaml.org,2002:str") return text;
    Json value = YamlScalar(text);
    if (tag == kPlainTag || (tag == "tag:yaml.org,2002:int" && value.is_number_integer())) return value;
    if (tag == "tag:yaml.org,2002:float" && value.is_number()) return value.get<double>();
    RejectTag(tag);
  }

  [[noreturn]] void RejectTag(const std::string& tag) const {
    throw ConfigError(place_, absl::StrCat("the tag ", tag, " is not supported here; write the value without it"));
  }

  void Open(Json empty, const YAML::Mark& mark, const std::string& tag, YAML::anchor_t anchor) {
    place_ = Place(source_, mark);
    if (tag != kPlainTag && tag != kQuotedTag) RejectTag(tag);
    budget_.Spend(empty, open_.size(), place_);
    open_.push_back({.value = std::move(empty), .anchor = anchor});
  }

  void Close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    if (!done.merged.empty()) {
      done.merged.update(done.value);
      done.value = std::move(done.merged);
    }
    Add(std::move(done.value), done.anchor);
  }

  void Add(Json value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) {
      budget_.Spend(value, 0, place_);
      anchors_[anchor] = value;
    }
    if (open_.empty()) {
      tree_ = std::move(value);
    } else if (open_.back().value.is_array()) {
      open_.back().value.push_back(std::move(value));
    } else {
      AddToMap(open_.back(), std::move(value));
    }
  }

  void AddToMap(Container& map, Json value) const {
    if (!map.key) {
      if (!value.is_string()) throw ConfigError(place_, "a key must be text; quote a value that starts with {");
      SizeBudget::CheckName(value.get_ref<const std::string&>(), place_);
      if (map.value.contains(value.get<std::string>())) {
        throw ConfigError(place_, absl::StrCat("the key ", Show(value), " appears twice in one map"));
      }
      map.key = value.get<std::string>();
      return;
    }
    if (map.key_merges) {
      if (!value.is_array()) value = Json::array({std::move(value)});
      MergeInto(map.merged, value);
    } else {
      map.value[*map.key] = std::move(value);
      SizeBudget::CheckMapSize(map.value.size(), place_);
    }
    map.key.reset();
    map.key_merges = false;
  }

  // Of a list of maps, the first to have a key gives its value.
  void MergeInto(Json& merged, const Json& maps) const {
    for (auto map = maps.rbegin(); map != maps.rend(); ++map) {
      if (!map->is_object()) throw ConfigError(place_, "<< takes a map or a list of maps, not " + Show(*map));
      merged.update(*map);
      SizeBudget::CheckMapSize(merged.size(), place_);
    }
  }

  std::string source_;
  SizeBudget& budget_;
  std::string place_;
  std::vector<Container> open_;
  std::map<YAML::anchor_t, Json> anchors_;
  Json tree_;
};

void EmitText(const std::string& text, YAML::Emitter& out) {
  const auto ordinary = [](char c) { return absl::ascii_isalnum(c) || c == '_' || c == '/' || c == '.' || c == '-'; };
  const bool plain = !text.empty() && (absl::ascii_isalpha(text[0]) || text[0] == '/' || text[0] == '_') &&
                     std::ranges::all_of(text, ordinary) && YamlScalar(text).is_string();
  if (!plain) out << YAML::DoubleQuoted;
  out << text;
}

// PyYAML takes a number without a dot, such as 1e-08, for text.
std::string FloatWord(double value) {
  if (std::isnan(value)) return ".nan";
  if (std::isinf(value)) return value > 0 ? ".inf" : "-.inf";
  std::string word = Json(value).dump();
  if (word.find('.') == std::string::npos) word.insert(word.find('e'), ".0");
  return word;
}

void Emit(const Json& value, YAML::Emitter& out) {
  if (value.is_object()) {
    if (value.empty()) out << YAML::Flow;
    out << YAML::BeginMap;
    for (const auto& [name, child] : value.items()) {
      // A key without `?` may take 1,024 characters, and escapes make a byte up to four.
      if (name.size() > 250) out << YAML::LongKey;
      EmitText(name, out);
      Emit(child, out);
    }
    out << YAML::EndMap;
  } else if (value.is_array()) {
    if (std::all_of(value.begin(), value.end(), [](const Json& item) { return item.is_primitive(); }))
      out << YAML::Flow;
    out << YAML::BeginSeq;
    for (const Json& item : value) Emit(item, out);
    out << YAML::EndSeq;
  } else if (value.is_string()) {
    EmitText(value.get_ref<const std::string&>(), out);
  } else if (value.is_null()) {
    out << YAML::LowerNull << YAML::Null;
  } else {
    out << (value.is_number_float() ? FloatWord(value.get<double>()) : value.dump());
  }
}

}  // namespace

Json ParseYaml(const std::string& text, const std::string& source, SizeBudget& budget) {
  // yaml-cpp holds every token up to a bracket's end before it reports the first, so the budget would come too late.
  constexpr int64_t kMostBrackets = 200'000;
  if (std::ranges::count(text, '[') + std::ranges::count(text, '{') > kMostBrackets) {
    throw ConfigError(source, absl::StrCat("the config has more than ", kMostBrackets, " opening brackets"));
  }
  // yaml-cpp takes a lone carriage return for part of the line. UTF-16, which has zero bytes, is left to it.
  const std::string lines =
      text.find('\0') == std::string::npos ? absl::StrReplaceAll(text, {{"\r\n", "\n"}, {"\r", "\n"}}) : text;
  // It overlooks an unclosed quote if a line break ends the text, and takes the rest of the file for one string.
  const size_t end = lines.find_last_not_of(" \t") + 1;
  std::istringstream stream(end > 0 && lines[end - 1] == '\n' ? lines.substr(0, end) + "#" : lines);
  try {
    YAML::Parser parser(stream);
    TreeBuilder first(source, budget);
    parser.HandleNextDocument(first);
    TreeBuilder second(source, budget);
    if (parser.HandleNextDocument(second) && (!second.TakeTree().is_null() || parser)) {
      throw ConfigError(source, "more follows the first YAML document; look for a --- line or a wrong indentation");
    }
    return first.TakeTree();
  } catch (const YAML::Exception& error) {
    if (error.msg == YAML::ErrorMsg::EOF_IN_SCALAR) throw ConfigError(source, "not valid YAML: a quote is not closed");
    throw ConfigError(Place(source, error.mark),
                      absl::StrCat("not valid YAML: ", error.msg, ", near ", ShowLines(text, error.mark), ". ",
                                   AdviseOnLines(lines, error.mark)));
  }
}

std::string ToYaml(const Json& tree) {
  YAML::Emitter out;
  Emit(tree, out);
  REINS_CHECK(out.good());
  return absl::StrCat(out.c_str(), "\n");
}

}  // namespace reins::config
