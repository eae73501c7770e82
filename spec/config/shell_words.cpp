#include "spec/config/shell_words.h"

#include <absl/strings/ascii.h>
#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <stdexcept>
#include <utility>

namespace reins::config {
namespace {

bool IsAmong(char letter, std::string_view letters) { return letters.find(letter) != std::string_view::npos; }

[[noreturn]] void RefuseShellSyntax(char letter) {
  throw std::invalid_argument(absl::StrCat("no shell runs it, so its ", std::string(1, letter),
                                           " would do nothing; put that in single quotes, or use [sh, -c, '...']"));
}

}  // namespace

std::vector<std::string> SplitShellWords(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  const auto word = [&]() -> std::string& {
    return std::exchange(in_word, true) ? words.back() : words.emplace_back();
  };
  for (size_t at = 0; at < command.size(); ++at) {
    const char letter = command[at];
    const bool escapes = letter == '\\' && quote != '\'' && at + 1 < command.size() &&
                         (quote == 0 || IsAmong(command[at + 1], "$`\"\\\n"));
    if (escapes) {
      if (command[++at] != '\n') word() += command[at];
    } else if (quote == 0 ? IsAmong(letter, "'\"") : letter == quote) {
      quote = quote == 0 ? letter : '\0';
      word();
    } else if (quote == 0 && absl::ascii_isspace(letter)) {
      in_word = false;
    } else if ((quote != '\'' && IsAmong(letter, "$`")) || (quote == 0 && IsAmong(letter, "|&;<>()")) ||
               (!in_word && IsAmong(letter, "~#"))) {
      RefuseShellSyntax(letter);
    } else {
      word() += letter;
    }
  }
  if (quote != 0) throw std::invalid_argument(absl::StrCat("close its ", std::string(1, quote)));
  return words;
}

std::string JoinShellWords(const std::vector<std::string>& words) {
  return absl::StrJoin(words, " ", [](std::string* joined, const std::string& word) {
    const auto is_plain = [](char letter) { return absl::ascii_isalnum(letter) || IsAmong(letter, "_-+=/.,:@%"); };
    const bool plain = !word.empty() && std::ranges::all_of(word, is_plain);
    *joined += plain ? word : absl::StrCat("'", absl::StrReplaceAll(word, {{"'", R"('\'')"}}), "'");
  });
}

}  // namespace reins::config
