#include <absl/strings/str_cat.h>
#include <absl/strings/str_join.h>
#include <absl/strings/str_split.h>
#include <absl/strings/strip.h>

#include <iostream>

#include "base/disk.h"
#include "base/error.h"
#include "base/files.h"
#include "base/installation.h"
#include "base/logging.h"
#include "cli/command.h"
#include "cli/terminal.h"
#include "spec/config/shipped_recipes.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

// The first sentence of the comment that opens it.
std::string Summary(const fs::path& recipe) {
  constexpr size_t kColumns = 90;
  std::string comment;
  for (absl::string_view line : absl::StrSplit(ReadText(recipe), '\n')) {
    if (!absl::ConsumePrefix(&line, "# ")) break;
    absl::StrAppend(&comment, line, " ");
  }
  return Shortened(comment.substr(0, comment.find(". ")), kColumns);
}

void List() {
  std::vector<std::vector<std::string>> rows;
  for (const auto& [name, file] : config::ShippedRecipes()) rows.push_back({name, Summary(file)});
  std::cout << FormatTable(std::move(rows)) << std::flush;
  LogInfo("Run one with `reins run NAME`, or copy them all, to edit, with `reins recipes DIR`");
}

// False if `to` is there already, with other content.
bool CopyUnlessEdited(const fs::path& from, const fs::path& to) {
  const std::string content = ReadFile(from);
  std::error_code error;
  if (fs::exists(to, error)) return ReadFile(to) == content;
  fs::create_directories(to.parent_path(), error);
  if (error) throw WriteError(to.parent_path(), error.value());
  WriteFileDurably(to, content);
  return true;
}

void CopyInto(const fs::path& folder) {
  if (std::error_code ignored; fs::exists(folder, ignored) && !fs::is_directory(folder, ignored)) {
    throw InputError(folder.string() + " is a file; name a folder to copy the recipes into");
  }
  std::vector<std::string> kept;
  for (const char* part : {"configs", "examples"}) {
    for (const fs::directory_entry& entry : fs::recursive_directory_iterator(SharedFolder() / part)) {
      if (!entry.is_regular_file() || entry.path().parent_path().filename() == "__pycache__") continue;
      const fs::path copy = (folder / entry.path().lexically_relative(SharedFolder())).lexically_normal();
      if (!CopyUnlessEdited(entry.path(), copy)) kept.push_back(copy);
    }
  }
  if (!kept.empty()) LogInfo("Kept your own " + absl::StrJoin(kept, ", ") + "; remove a file to get the shipped one");
  LogInfo("The recipes are in " + (folder / "configs").lexically_normal().string() + ", and their examples in " +
          (folder / "examples").lexically_normal().string());
}

int Recipes(const Arguments& arguments) {
  if (config::ShippedRecipes().empty()) {
    throw Error(SharedFolder().string() + " has no recipes; keep share/ beside the bin/ that holds reins");
  }
  if (arguments.Has("DIR")) {
    CopyInto(arguments.Value("DIR"));
  } else {
    List();
  }
  return kExitSuccess;
}

const CommandRegistration kRegistration({
    .name = "recipes",
    .summary = "List the recipes that come with Reins, or copy them into a folder to edit",
    .example = "reins recipes my-project",
    .parameters = {{"DIR", "Gets configs/ and examples/. A file that is there already is kept", Parameter::kOptional}},
    .run = Recipes,
});

}  // namespace
}  // namespace reins
