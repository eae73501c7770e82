#include "spec/config/setting.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "spec/config/file_pattern.h"
#include "spec/config/recipe.h"
#include "spec/config/scalars.h"

namespace reins::config {
namespace {

namespace fs = std::filesystem;

// ${div:...} and 1e6 are floats, and still mean whole numbers.
std::optional<int64_t> AsWhole(const Json& number) {
  if (number.is_number_integer()) return number.get<int64_t>();
  if (!number.is_number_float()) return std::nullopt;
  const auto real = number.get<double>();
  return std::abs(real) < 0x1p63 && std::trunc(real) == real ? std::optional(static_cast<int64_t>(real)) : std::nullopt;
}

std::string InWords(WholeRange range) {
  if (range.most != WholeRange().most) return absl::StrCat(" from ", range.least, " to ", range.most);
  return range.least == WholeRange().least ? "" : absl::StrCat(" that is ", range.least, " or more");
}

}  // namespace

struct Setting::Record {
  const Recipe& recipe;
  Json completed;
  std::set<KeyPath> read;
};

Setting::Setting(const Recipe& recipe)
    : record_(std::make_shared<Record>(Record{.recipe = recipe, .completed = recipe.values()})) {}

Setting Setting::operator[](const std::string& dotted) const {
  Setting below = *this;
  for (std::string& name : SplitKey(dotted)) below.key_.push_back(std::move(name));
  return below;
}

Setting Setting::Member(std::string name) const {
  Setting below = *this;
  below.key_.push_back(std::move(name));
  return below;
}

const Json* Setting::Written() const { return Find(record_->recipe.values(), key_); }

bool Setting::IsSet() const { return Written() != nullptr; }

bool Setting::HasValue() const { return IsSet() && !Written()->is_null(); }

bool Setting::IsMap() const { return IsSet() && Written()->is_object(); }

std::vector<std::string> Setting::Names() const {
  std::vector<std::string> names;
  if (!HasValue()) return names;
  if (!IsMap()) Reject("use a map");
  for (const auto& item : Written()->items()) names.push_back(item.key());
  return names;
}

std::vector<Setting> Setting::Items() const {
  if (!HasValue() || (Written()->is_array() && Written()->empty())) {
    MarkRead(key_);
    return {};
  }
  if (!Written()->is_array()) return {*this};
  std::vector<Setting> items;
  items.reserve(Written()->size());
  for (size_t i = 0; i < Written()->size(); ++i) items.push_back((*this)[std::to_string(i)]);
  return items;
}

void Setting::MarkRead(const KeyPath& key) const {
  std::vector<KeyPath> pending{key};
  while (!pending.empty()) {
    const KeyPath read = std::move(pending.back());
    pending.pop_back();
    if (read.size() > kMostDepth || !record_->read.insert(read).second) continue;
    KeyPath above;
    for (auto name = read.begin(); name != read.end(); ++name) {
      above.push_back(*name);
      const auto found = record_->recipe.references().find(above);
      if (found == record_->recipe.references().end()) continue;
      for (KeyPath target : found->second) {
        target.insert(target.end(), name + 1, read.end());
        if (Find(record_->recipe.values(), target) != nullptr) pending.push_back(std::move(target));
      }
    }
  }
}

void Setting::Complete(const Json& value) const {
  Json* node = &record_->completed;
  for (const std::string& name : key_) node = node->is_array() ? Child(*node, name) : &(*node)[name];
  *node = value;
}

Json Setting::Take(const Json& absent) const {
  MarkRead(key_);
  if (IsSet()) return *Written();
  Complete(absent);
  return absent;
}

void Setting::ReadNull() const { Take(nullptr); }

void Setting::RecordDefault(const std::vector<double>& value) const { Take(value); }

bool Setting::IsOn() const {
  bool on = false;
  if (HasValue()) Read(on);
  return on;
}

void Setting::Read(bool& value) const {
  Json taken = Take(value);
  if (taken.is_string()) taken = ArgumentScalar(taken.get<std::string>());
  if (!taken.is_boolean()) Reject("use true or false");
  value = taken.get<bool>();
}

void Setting::Read(int64_t& value, WholeRange range) const {
  const std::optional<int64_t> whole = AsWhole(NumberIfSpelled(Take(value)));
  if (!whole || *whole < range.least || *whole > range.most) Reject("use a whole number" + InWords(range));
  value = *whole;
}

void Setting::Read(double& value, Range range) const {
  const Json taken = NumberIfSpelled(Take(value));
  value = taken.is_number() ? taken.get<double>() : std::nan("");
  if (std::isnan(value) || value < range.least || value > range.most) Reject(absl::StrCat("use a number", range.words));
}

void Setting::Read(std::string& value) const {
  const Json taken = Take(value);
  if (!taken.is_string() && !taken.is_number_integer()) Reject("use text, in quotes if it looks like something else");
  value = taken.is_string() ? taken.get<std::string>() : taken.dump();
  if (value.empty() || value.find('\0') != std::string::npos) Reject("use text that is not empty and has no NUL");
}

size_t Setting::ReadIndex(const std::vector<std::string>& names, size_t absent) const {
  const Json taken = Take(names[absent]);
  const auto found = std::ranges::find_if(names, [&](const std::string& name) { return taken == name; });
  if (found == names.end()) Reject("only these are implemented: " + absl::StrJoin(names, ", "));
  return found - names.begin();
}

std::string Setting::ReadJsonObject(const std::string& absent) const {
  const Json taken = Take(Json::parse(absent));
  if (!taken.is_object() && !taken.is_null()) Reject("use a map");
  return taken.is_null() ? "{}" : taken.dump();
}

std::string Setting::ReadLabel() const {
  std::string text;
  Read(text);
  const Json* shown = Find(record_->recipe.shown(), key_);
  return shown != nullptr && shown->is_string() ? shown->get<std::string>() : text;
}

Json Setting::ReadAny() const { return IsSet() ? Take(nullptr) : Json(); }

std::optional<std::string> Setting::PeekText() const {
  return IsSet() && Written()->is_string() ? std::optional(Written()->get<std::string>()) : std::nullopt;
}

std::optional<fs::path> Setting::ReadInputPath(PathKind kind) const {
  std::optional<std::string> written;
  Read(written);
  if (!written) return std::nullopt;
  const std::optional<fs::path> found = FindInput(*written, kind);
  if (found) Rewrite(found->string());
  return found.value_or(*written);
}

std::optional<fs::path> Setting::FindInput(const std::string& written, PathKind kind) const {
  for (const fs::path& folder : {fs::path(), record_->recipe.FileOf(key_).parent_path()}) {
    const fs::path candidate = folder / written;
    std::error_code ignored;
    if (kind == PathKind::kFiles && IsPattern(written) && !FindFiles(folder, written).empty()) {
      Complete(fs::absolute(candidate).string());
      return fs::absolute(candidate);
    }
    if (kind == PathKind::kFolder ? !fs::is_directory(candidate, ignored) : !fs::exists(candidate, ignored)) continue;
    // A file that is a link keeps its own name, which tells its format.
    return kind == PathKind::kFolder ? fs::canonical(candidate)
                                     : fs::canonical(fs::absolute(candidate).parent_path()) / candidate.filename();
  }
  return std::nullopt;
}

void Setting::Rewrite(const std::string& text) const { Complete(text); }

fs::path Setting::ReadOutputFolder(std::string absent) const {
  Read(absent);
  fs::path folder = fs::absolute(absent);
  Complete(folder.string());
  return folder;
}

std::string Setting::Complaint(const std::string& advice) const {
  return absl::StrCat(record_->recipe.NameKey(key_), " is ", IsSet() ? record_->recipe.ShowValue(key_) : "not set",
                      "; ", advice);
}

void Setting::Reject(const std::string& advice) const { throw InputError(Complaint(advice)); }

void Setting::Require(const std::string& advice) const {
  if (!HasValue()) Reject(advice);
}

const Json& Setting::Completed() const { return record_->completed; }

const std::set<KeyPath>& Setting::KeysRead() const { return record_->read; }

}  // namespace reins::config
