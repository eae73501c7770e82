#pragma once

// Which files of a folder or a repository are a split, by the conventions of Hugging Face's `datasets`.

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "spec/config/data_source.h"

namespace reins {

struct FileTree {
  std::string name;
  std::vector<std::string> files;  // From its top, sorted.
  std::function<std::filesystem::path(const std::string& file)> open;
  bool folders_are_subsets = false;
};

// By what save_to_disk wrote, or else by the `configs` of README.md, or else by the names of files and folders.
// There is at least one. Throws InputError, which lists what there is to choose from.
std::vector<std::string> ChooseFiles(const FileTree& tree, const DataSource& source);

}  // namespace reins
