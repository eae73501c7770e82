#include "spec/config/key_list.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>

#include <map>

namespace reins {

std::string DescribeKeysWithoutEffect(const std::vector<std::string>& keys) {
  std::map<std::string, std::vector<std::string>> sections;
  for (const std::string& key : keys) {
    const size_t dot = key.rfind('.');
    const size_t name_start = dot == std::string::npos ? 0 : dot + 1;
    sections[key.substr(0, name_start)].push_back(key.substr(name_start));
  }
  std::string text = "Keys without effect:";
  for (const auto& [section, names] : sections) {
    const std::string joined = absl::StrJoin(names, ", ");
    absl::StrAppend(&text, "\n  ", section, names.size() == 1 || section.empty() ? joined : "{" + joined + "}");
  }
  return text;
}

}  // namespace reins
