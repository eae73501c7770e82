#include "controller/monitor/comparison.h"

#include <absl/strings/escaping.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/strip.h>
#include <openssl/sha.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <set>

#include "algorithms/checks/history.h"
#include "base/files.h"
#include "controller/monitor/assets.h"
#include "spec/config/redaction.h"
#include "spec/config/yaml.h"

namespace reins::monitor {
namespace {

namespace fs = std::filesystem;

std::string Dump(const Json& value) { return value.dump(-1, ' ', false, Json::error_handler_t::replace); }

void Flatten(const Json& node, const config::KeyPath& key, std::map<std::string, std::string>& settings) {
  const bool has_keys = node.is_object() || (node.is_array() && std::ranges::any_of(node, &Json::is_object));
  if (has_keys) {
    for (const auto& [name, child] : node.items()) Flatten(child, config::Below(key, name), settings);
  } else if (node.is_string()) {
    settings[config::JoinKey(key)] = node.get<std::string>();
  } else if (node.is_number()) {
    // So that 1 and 1.0 are alike.
    settings[config::JoinKey(key)] = std::string(absl::StripSuffix(Dump(node), ".0"));
  } else {
    settings[config::JoinKey(key)] = Dump(node);
  }
}

std::string AssetText(std::initializer_list<const char*> names) {
  std::string text;
  for (const char* name : names) text += FindAsset(name)->text;
  return text;
}

// How a content policy names the one script or style that it allows.
std::string PolicyHash(const std::string& text) {
  std::array<char, SHA256_DIGEST_LENGTH> digest{};
  SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  return absl::StrCat("'sha256-", absl::Base64Escape({digest.data(), digest.size()}), "'");
}

Json ToJson(const std::vector<ComparedRun>& runs) {
  Json json{{"runs", Json::array()}, {"differences", Json::array()}};
  for (const ComparedRun& run : runs) {
    Json curves = Json::object();
    for (const auto& [name, curve] : run.curves) curves[name] = curve.ToJson();
    json["runs"].push_back(
        {{"name", run.name}, {"has_config", run.settings.has_value()}, {"curves", std::move(curves)}});
  }
  for (const Difference& difference : Differences(runs)) {
    Json values = Json::array();
    for (const std::optional<std::string>& value : difference.values) values.push_back(value ? Json(*value) : Json());
    json["differences"].push_back({{"key", difference.key}, {"values", std::move(values)}});
  }
  return json;
}

}  // namespace

ComparedRun ReadRun(const fs::path& path) {
  ComparedRun run{.name = path};
  for (const auto& [name, series] : checks::ReadHistory(path)) {
    Curve& curve = run.curves[name];
    for (const auto& [step, value] : series) curve.Add(step, value);
  }
  if (!fs::is_directory(path)) return run;
  const fs::path file = checks::LaunchesIn(path).back() / "config.yaml";
  if (!fs::exists(file)) return run;
  config::SizeBudget budget;
  const Json tree = config::ParseYaml(ReadText(file), file, budget);
  // The page is made to be passed on, and a config from an earlier version may hold secrets.
  Flatten(config::HideSecrets(tree, {}, tree), {}, run.settings.emplace());
  return run;
}

std::vector<Difference> Differences(const std::vector<ComparedRun>& runs) {
  std::set<std::string> keys;
  for (const ComparedRun& run : runs) {
    if (!run.settings) continue;
    for (const auto& [key, value] : *run.settings) keys.insert(key);
  }
  std::vector<Difference> differences;
  for (const std::string& key : keys) {
    Difference difference{.key = key};
    for (const ComparedRun& run : runs) {
      if (!run.settings) continue;
      const auto value = run.settings->find(key);
      difference.values.push_back(value == run.settings->end() ? std::nullopt : std::optional(value->second));
    }
    if (std::ranges::count(difference.values, difference.values.front()) < std::ssize(difference.values)) {
      differences.push_back(std::move(difference));
    }
  }
  return differences;
}

std::string ComparisonPage(const std::vector<ComparedRun>& runs) {
  const std::string style = AssetText({"page.css"});
  const std::string script = AssetText({"dom.js", "chart.js", "curves.js", "step_time.js", "compare.js"});
  // Only a `<` could end the element, and JSON has one only in a string.
  const std::string data = absl::StrReplaceAll(Dump(ToJson(runs)), {{"<", "\\u003c"}});
  return absl::StrCat(std::string(kComparisonStart), R"(<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src )",
                      PolicyHash(style), "; script-src ", PolicyHash(script), R"(">
<title>Comparison of runs</title>
<style>)",
                      style, R"(</style>
<main></main>
<script type="application/json" id="comparison">)",
                      data, "</script>\n<script>", script, "</script>\n</html>\n");
}

}  // namespace reins::monitor
