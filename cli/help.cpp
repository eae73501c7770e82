#include "cli/help.h"

#include <absl/strings/str_cat.h>
#include <absl/strings/str_format.h>
#include <absl/strings/str_replace.h>
#include <absl/strings/str_split.h>

#include <algorithm>
#include <array>
#include <utility>
#include <vector>

namespace reins {
namespace {

constexpr size_t kColumns = 100;

constexpr auto kSections = std::to_array<std::pair<Command::Section, const char*>>({
    {Command::kTraining, "Commands to train on this machine"},
    {Command::kResults, "Commands for results"},
    {Command::kCluster, "Commands for a cluster"},
});

constexpr const char* kFirstSteps =
    "reins run quickstart  # Teach a small model arithmetic, with or without a GPU\n"
    "reins recipes my-project  # Copy the shipped recipes, to edit\n"
    "reins check my-project/configs/grpo.yaml  # Find mistakes before you train\n"
    "reins help run  # A command's options and examples";

using Entries = std::vector<std::pair<std::string, std::string>>;

// For text that starts in column `indent`.
std::string Wrapped(const std::string& text, size_t indent) {
  std::string lines;
  size_t column = indent;
  for (const absl::string_view word : absl::StrSplit(text, ' ', absl::SkipEmpty())) {
    if (!lines.empty()) {
      const bool fits = column + 1 + word.size() <= kColumns;
      lines += fits ? " " : "\n" + std::string(indent, ' ');
      column = fits ? column + 1 : indent;
    }
    absl::StrAppend(&lines, word);
    column += word.size();
  }
  return lines;
}

std::string List(const char* heading, const Entries& entries, size_t width) {
  if (entries.empty()) return "";
  std::string text = absl::StrCat("\n", heading, ":\n");
  for (const auto& [name, meaning] : entries) {
    absl::StrAppendFormat(&text, "  %-*s  %s\n", static_cast<int>(width), name, Wrapped(meaning, width + 4));
  }
  return text;
}

// A comment goes on a line of its own, above its command.
std::string Examples(const std::string& lines) {
  std::string text = "\nExamples:\n";
  for (const absl::string_view line : absl::StrSplit(lines, '\n')) {
    const std::pair<std::string, std::string> parts = absl::StrSplit(line, "  # ");
    absl::StrAppend(&text, parts.second.empty() ? "" : "  # " + parts.second + "\n", "  ", parts.first, "\n");
  }
  return text;
}

}  // namespace

std::string Synopsis(const Command& command) {
  std::string text = "reins " + command.name;
  bool has_options = false;
  for (const Parameter& parameter : command.parameters) {
    if (parameter.kind == Parameter::kRequired) {
      absl::StrAppend(&text, " ", parameter.Spelled());
    } else if (parameter.IsOption()) {
      has_options = true;
    } else {
      absl::StrAppend(&text, " [", parameter.name, parameter.kind == Parameter::kRepeated ? "...]" : "]");
    }
  }
  return has_options ? text + " [OPTION...]" : text;
}

std::string GeneralHelp() {
  std::string text =
      "Reins post-trains language models: GRPO, PPO, SFT, DPO, reward models and distillation.\n\n"
      "Usage: reins COMMAND [ARGUMENT...]\n"
      "       reins help [COMMAND]\n"
      "       reins --version\n";
  size_t width = 0;
  for (const auto& [name, command] : RegisteredCommands()) width = std::max(width, name.size());
  for (const auto& [section, heading] : kSections) {
    Entries entries;
    for (const auto& [name, command] : RegisteredCommands()) {
      if (command.section == section) entries.emplace_back(name, command.summary);
    }
    text += List(heading, entries, width);
  }
  return text + Examples(kFirstSteps);
}

std::string HelpOf(const Command& command) {
  Entries arguments;
  Entries options;
  size_t width = 0;
  for (const Parameter& parameter : command.parameters) {
    const std::string name = absl::StrReplaceAll(parameter.Spelled(), {{",", ", "}});
    (parameter.IsOption() ? options : arguments).emplace_back(name, parameter.help);
    width = std::max(width, name.size());
  }
  return absl::StrCat(Wrapped(absl::StrCat(command.summary, ". ", command.details), 0),
                      "\n\nUsage: ", Synopsis(command), "\n", List("Arguments", arguments, width),
                      List("Options", options, width), Examples(command.example));
}

}  // namespace reins
