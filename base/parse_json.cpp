#include "base/parse_json.h"

#include <absl/strings/str_cat.h>

#include <nlohmann/json.hpp>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/error.h"

namespace reins {
namespace {

using Members = std::vector<std::pair<std::string, Json>>;

// A repeated key keeps its first place and its last value, as in Python.
Json ToObject(Members members) {
  Json object = Json::object();
  auto& placed = object.get_ref<Json::object_t&>();
  placed.reserve(members.size());
  std::unordered_map<std::string_view, size_t> places;
  for (auto& [key, value] : members) {
    const auto [place, is_new] = places.try_emplace(key, placed.size());
    if (is_new) placed.emplace_back(key, nullptr);
    std::next(placed.begin(), static_cast<ptrdiff_t>(place->second))->second = std::move(value);
  }
  return object;
}

class TreeBuilder final : public Json::json_sax_t {
 public:
  explicit TreeBuilder(std::string name) : name_(std::move(name)), open_(1) {}

  Json TakeTree() { return std::move(open_.front().items.front()); }

  bool null() override { return Add(nullptr); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override { return Add(value); }
  bool number_float(double value, const std::string& /*text*/) override { return Add(value); }
  bool string(std::string& value) override { return Add(value); }
  bool binary(Json::binary_t& /*value*/) override { return false; }

  bool key(std::string& name) override {
    open_.back().members.emplace_back(name, nullptr);
    return true;
  }

  bool start_object(size_t /*size*/) override { return Open(); }
  bool start_array(size_t /*size*/) override { return Open(); }
  bool end_object() override { return Add(ToObject(Close().members)); }
  bool end_array() override { return Add(Close().items); }

  bool parse_error(size_t /*position*/, const std::string& /*token*/, const Json::exception& error) override {
    constexpr size_t kLongest = 300;  // It quotes the last token, which may be the whole file.
    throw InputError(absl::StrCat(name_, " is not valid JSON: ", absl::string_view(error.what()).substr(0, kLongest)));
  }

 private:
  struct Container {
    Json::array_t items;
    Members members;
  };

  bool Open() {
    if (open_.size() > kMostJsonDepth) {
      throw InputError(absl::StrCat(name_, " is nested more than ", kMostJsonDepth, " deep"));
    }
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container done = std::move(open_.back());
    open_.pop_back();
    return done;
  }

  bool Add(Json value) {
    if (++values_ > kMostJsonValues) {
      throw InputError(absl::StrCat(name_, " has more than ", kMostJsonValues, " values"));
    }
    Container& parent = open_.back();
    (parent.members.empty() ? parent.items.emplace_back() : parent.members.back().second) = std::move(value);
    return true;
  }

  std::string name_;
  std::vector<Container> open_;  // The first holds the document.
  size_t values_ = 0;
};

}  // namespace

Json ParseJson(std::string_view text, const std::string& name) {
  TreeBuilder builder(name);
  Json::sax_parse(text, &builder);
  return builder.TakeTree();
}

}  // namespace reins
