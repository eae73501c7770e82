#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace reins {

enum class FileFormat : uint8_t { kJson, kCsv, kParquet, kArrow, kText };

// Where an entry of `data` has its files, and how they are read. docs/data.md describes the keys.
struct DataSource {
  // Each is a file, a folder, a pattern, a URL or a repository on the hub. Never empty.
  std::vector<std::string> locations;
  std::string key;  // The one that names them.

  // These choose among the files of a folder or repository. What the recipe does not ask for itself is a named set's
  // default, which a folder that is not divided need not have.
  std::vector<std::string> subsets;
  std::string split = "train";
  bool subset_asked = false;
  bool split_asked = false;

  std::optional<FileFormat> file_format;  // Of files whose names do not tell.
  bool skip_bad_rows = false;

  // Null takes no images. Empty takes those of a field named "images" or "image".
  std::optional<std::string> image_key = "";
  std::optional<std::filesystem::path> coco_folder;  // download_dir, of kRefCoco.
  bool verifiable_only = true;                       // These two: kNuminaMath.
  bool require_valid = true;
};

}  // namespace reins
