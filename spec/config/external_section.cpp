// The entries of `env` that run the user's own code.

#include <absl/strings/ascii.h>
#include <absl/strings/match.h>
#include <absl/strings/str_cat.h>
#include <arpa/inet.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "spec/config/env_section.h"
#include "spec/config/shell_words.h"

namespace reins::config {
namespace {

using Words = std::vector<std::string>;

void RefuseKeys(const Setting& entry, std::initializer_list<const char*> keys, const char* owner) {
  for (const char* key : keys) {
    if (entry[key].HasValue()) entry[key].Reject(absl::StrCat("it belongs to an entry with ", owner));
  }
}

// A list's item or a variable's value, where YAML may have seen a number or a switch.
std::string ReadWord(const Setting& setting) {
  const Json value = setting.ReadAny();
  if (value.is_null() || value.is_structured()) setting.Reject("use text, in quotes if it looks like something else");
  std::string word = value.is_string() ? value.get<std::string>() : value.dump();
  if (word.find('\0') != std::string::npos) setting.Reject("use text that has no NUL");
  return word;
}

// Makes a word absolute if it names a file. A program with no slash is the PATH's, and a plain word such as "test" is
// no path, whatever lies in the folder.
bool Locate(const Setting& setting, bool is_program, std::string& word) {
  const bool has_slash = word.find('/') != std::string::npos;
  if (word.starts_with('/') || (!has_slash && (is_program || word.find('.') == std::string::npos))) return false;
  const std::optional<std::filesystem::path> found = setting.FindInput(word, PathKind::kFile);
  if (!found || (!has_slash && std::filesystem::is_directory(*found))) return false;
  word = found->string();
  return true;
}

Words ReadCommand(const Setting& setting) {
  Words words;
  if (setting.ReadAny().is_array()) {
    for (const Setting& item : setting.Items()) {
      words.push_back(ReadWord(item));
      if (Locate(item, words.size() == 1, words.back())) item.Rewrite(words.back());
    }
  } else {
    try {
      words = SplitShellWords(ReadWord(setting));
    } catch (const std::invalid_argument& advice) {
      setting.Reject(advice.what());
    }
    bool changed = false;
    for (std::string& word : words) changed |= Locate(setting, &word == words.data(), word);
    if (changed) setting.Rewrite(JoinShellWords(words));
  }
  if (words.empty() || words[0].empty()) setting.Reject("name a program, as in [python3, reward.py]");
  if (words[0].find('=') < words[0].find('/')) setting.Reject("start with the program, and put variables in env_vars");
  return words;
}

std::string ReadFunctionName(const Setting& setting) {
  constexpr const char* kVerlDefault = "compute_score";
  std::string written;
  setting.Read(written);
  const size_t colon = written.ends_with(".py") ? std::string::npos : written.rfind(':');
  std::string place = written.substr(0, colon);
  const std::string function = colon == std::string::npos ? kVerlDefault : written.substr(colon + 1);
  if (place.empty() || function.empty() || (colon == std::string::npos && !place.ends_with(".py"))) {
    setting.Reject("use FILE.py:FUNCTION, or MODULE:FUNCTION");
  }
  if (place.ends_with(".py")) place = setting.FindInput(place, PathKind::kFile).value_or(place);
  written = absl::StrCat(place, ":", function);
  setting.Rewrite(written);
  return written;
}

PythonFunctions ReadPython(const Setting& entry) {
  PythonFunctions python;
  for (const Setting& item : entry["python"].Items()) python.names.push_back(ReadFunctionName(item));
  if (python.names.empty()) entry["python"].Reject("name a function, as in reward.py:score");
  for (const Setting& item : entry["weights"].Items()) item.Read(python.weights.emplace_back(), kAnyNumber);
  if (!python.weights.empty() && python.weights.size() != python.names.size()) {
    entry["weights"].Reject(absl::StrCat("give one for each entry of python, which has ", python.names.size()));
  }
  python.kwargs = entry["kwargs"].ReadJsonObject();
  const Words interfaces{"auto", "reins", "verl", "trl_standard", "trl_conversational"};
  python.interface = interfaces[entry["interface"].ReadIndex(interfaces, 0)];
  return python;
}

void ReadExternal(const Setting& entry, ExternalEnvConfig& config) {
  entry["timeout_seconds"].Read(config.timeout_seconds, kTimeLimit);
  entry["startup_timeout_seconds"].Read(config.startup_timeout_seconds, kTimeLimit);
  entry["concurrency"].Read(config.concurrency, WholeRange{.least = 1, .most = 65536});
  if (const Json tools = entry["tools"].ReadAny(); !tools.is_null()) {
    if (!tools.is_array() || !std::ranges::all_of(tools, &Json::is_object)) {
      entry["tools"].Reject("use a list of tool definitions, each a map as the chat template takes it");
    }
    config.tools = tools.empty() ? "" : tools.dump();
  }
  if (entry["stop_strings"].HasValue()) config.stop_strings.emplace();
  for (const Setting& item : entry["stop_strings"].Items()) item.Read(config.stop_strings->emplace_back());
}

bool IsLoopback(const std::string& host) {
  in_addr number{};
  return absl::EqualsIgnoreCase(host, "localhost") || host == "[::1]" ||
         (inet_pton(AF_INET, host.c_str(), &number) == 1 && ntohl(number.s_addr) >> 24U == IN_LOOPBACKNET);
}

// Returns whether it is on this machine.
bool ReadAddress(const Setting& setting, std::string& address) {
  setting.Read(address);
  if (address.starts_with("unix:") || address.starts_with("unix-abstract:")) return true;
  const size_t colon = address.rfind(':');
  const std::string port = colon == std::string::npos ? "" : address.substr(colon + 1);
  if (colon == 0 || port.empty() || !std::ranges::all_of(port, absl::ascii_isdigit) ||
      address.find_first_of("/@, ") != std::string::npos) {
    setting.Reject("use HOST:PORT or unix:PATH, of a gRPC service");
  }
  return IsLoopback(address.substr(0, colon));
}

}  // namespace

CommandEnvConfig ReadCommandEnvironment(const Setting& entry) {
  CommandEnvConfig config;
  RefuseKeys(entry, {"tls", "ca_file", "token"}, "address");
  if (entry["python"].HasValue()) {
    config.python = ReadPython(entry);
    config.command = entry["interpreter"].HasValue() ? ReadCommand(entry["interpreter"]) : Words{"python3"};
  } else {
    RefuseKeys(entry, {"weights", "kwargs", "interface", "interpreter"}, "python");
    config.command = ReadCommand(entry["command"]);
  }
  for (const std::string& name : entry["env_vars"].Names()) {
    const Setting variable = entry["env_vars"].Member(name);
    if (name.empty() || name.find('=') != std::string::npos) variable.Reject("that is no name for a variable");
    if (variable.HasValue()) config.variables.push_back(absl::StrCat(name, "=", ReadWord(variable)));
  }
  entry["num_workers"].Read(config.num_workers, {.least = 1, .most = 1024});
  ReadExternal(entry, config);
  return config;
}

ServiceEnvConfig ReadServiceEnvironment(const Setting& entry) {
  ServiceEnvConfig config;
  RefuseKeys(entry, {"weights", "kwargs", "interface", "interpreter", "env_vars"}, "python or command");
  const bool local = ReadAddress(entry["address"], config.address);
  config.ca_file = entry["ca_file"].ReadInputPath(PathKind::kFile);
  config.tls = !local || config.ca_file.has_value();
  if (entry["tls"].HasValue()) entry["tls"].Read(config.tls);
  if (config.ca_file && !config.tls) entry["tls"].Reject("ca_file is for TLS; remove one of the two");
  entry["token"].Read(config.token);
  if (config.token) {
    absl::StripAsciiWhitespace(&*config.token);
    if (!std::ranges::all_of(*config.token, absl::ascii_isgraph)) entry["token"].Reject("use ASCII with no spaces");
    if (!config.tls && !local) entry["tls"].Reject("the token would cross the network unencrypted; use true");
  }
  config.startup_timeout_seconds = 10;
  ReadExternal(entry, config);
  return config;
}

}  // namespace reins::config
