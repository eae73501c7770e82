#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <string>

#include "data/images/tiling.h"
#include "spec/image.h"
#include "spec/model_shape.h"

namespace reins {

struct TokenizerConfig;  // spec/config/job_config.h

inline constexpr const char* kPreprocessorFile = "preprocessor_config.json";
inline constexpr const char* kProcessorFile = "processor_config.json";
// Reins reads no video, but Transformers' processor looks for the last.
inline constexpr std::array kProcessorFiles{kPreprocessorFile, kProcessorFile, "video_preprocessor_config.json"};

// What Transformers' SmolVLMProcessor does with images. Immutable.
class ImageProcessor {
 public:
  // Reads the processor's files in `folder`, with the image settings of `job` in place of theirs. A setting that is not
  // implemented, or does not suit the tower, throws InputError.
  ImageProcessor(const std::filesystem::path& folder, const VisionShape& tower, const TokenizerConfig& job);

  // Decodes no pixel. Throws as InspectImage does.
  TileGrid Plan(std::string_view file) const;
  // As a TileReader.
  Tiles Read(const Image& image) const;

  // What a chat template writes for an image.
  const std::string& mark() const { return mark_; }
  // What takes the place of that. It has the mark once for each embedding.
  std::string Spell(const TileGrid& grid) const;

  // Writes the files, with the job's settings, so that an exported model sees images as it did in training.
  void Save(const std::filesystem::path& folder) const;

 private:
  std::map<std::string, std::string> files_;  // JSON, by name.
  Tiling tiling_;
  Tiles blank_;  // With the mean and the deviation.
  int64_t tokens_per_tile_;
  std::string mark_;
  std::string border_token_;
  std::string whole_image_token_;
};

}  // namespace reins
