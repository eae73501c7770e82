#include "data/images/image_processor.h"

#include <absl/strings/str_cat.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/files.h"
#include "data/images/image_file.h"
#include "data/text/tokenizer_config.h"
#include "spec/config/job_config.h"

namespace reins {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kDefaultTile = 364;
constexpr int64_t kDefaultLongestEdge = 4 * kDefaultTile;
constexpr int kLanczos = 1;  // In Pillow's numbering.

// One object of a processor's file. What it leaves out, or sets to null, has Transformers' default.
class Settings {
 public:
  Settings(const Json& object, fs::path file) : object_(object), file_(std::move(file)) {}

  Json Get(const char* key, const Json& absent) const {
    return object_.contains(key) && !object_[key].is_null() ? object_[key] : absent;
  }

  bool IsOn(const char* key) const {
    const Json value = Get(key, true);
    if (!value.is_boolean()) Reject(key, "use true or false");
    return value;
  }

  int64_t LongestEdge(const char* key, int64_t absent) const {
    const Json size = Get(key, {{"longest_edge", absent}});
    const Json edge = size.contains("longest_edge") ? size["longest_edge"] : Json();
    if (!edge.is_number_integer() || edge < 1 || edge > kLongestImageSide) {
      Reject(key, absl::StrCat("use {\"longest_edge\": N}, with N from 1 to ", kLongestImageSide));
    }
    return edge;
  }

  // A number for all three channels, or one for each.
  double Channel(const char* key, double absent, size_t channel, bool positive) const {
    const Json all = Get(key, absent);
    const Json& value = all.is_array() && all.size() == Bitmap::kChannels ? all[channel] : all;
    if (!value.is_number() || (positive && !std::isnormal(std::max(value.get<float>(), 0.0F)))) {
      Reject(key, positive ? "use a number above 0, or three" : "use a number, or three");
    }
    return value;
  }

  [[noreturn]] void Reject(const char* key, const std::string& advice) const {
    const std::string found = object_.contains(key) ? object_[key].dump() : "absent";
    throw InputError(absl::StrCat(file_.string(), ": ", key, " is ", found, "; ", advice));
  }

 private:
  const Json& object_;
  fs::path file_;
};

Tiling ReadTiling(const Settings& settings, const VisionShape& tower) {
  const std::string type = settings.Get("image_processor_type", "SmolVLM").dump();
  if (!type.starts_with("\"SmolVLM") && !type.starts_with("\"Idefics3")) {
    settings.Reject("image_processor_type", "only SmolVLMImageProcessor is implemented");
  }
  if (settings.Get("resample", kLanczos) != kLanczos) settings.Reject("resample", "only 1, Lanczos, is implemented");
  if (settings.LongestEdge("max_image_size", kDefaultTile) != tower.tile) {
    settings.Reject("max_image_size", absl::StrCat("its longest_edge must be the tower's image_size, ", tower.tile));
  }
  Tiling tiling{.tile = tower.tile, .split = settings.IsOn("do_image_splitting")};
  if (settings.IsOn("do_resize")) tiling.longest_edge = settings.LongestEdge("size", kDefaultLongestEdge);
  return tiling;
}

// The tower divides by 255, so any other factor goes into the mean and the deviation.
Tiles ReadNormalization(const Settings& settings) {
  Tiles tiles;
  const bool normalize = settings.IsOn("do_normalize");
  for (size_t i = 0; i < tiles.mean.size(); ++i) {
    const double scale =
        255 * (settings.IsOn("do_rescale") ? settings.Channel("rescale_factor", 1.0 / 255, i, true) : 1);
    tiles.mean[i] = static_cast<float>((normalize ? settings.Channel("image_mean", 0.5, i, false) : 0) / scale);
    tiles.deviation[i] = static_cast<float>((normalize ? settings.Channel("image_std", 0.5, i, true) : 1) / scale);
  }
  return tiles;
}

}  // namespace

ImageProcessor::ImageProcessor(const fs::path& folder, const VisionShape& tower, const TokenizerConfig& job)
    : tokens_per_tile_(tower.TokensPerTile()) {
  Json files = Json::object();
  for (const char* name : kProcessorFiles) {
    if (!fs::exists(folder / name)) continue;
    files[name] = ReadJson(folder / name);
    if (!files[name].is_object()) throw InputError((folder / name).string() + " must hold a JSON object");
  }
  // Without this, Transformers takes a length that suits no released model.
  files[kProcessorFile].emplace("image_seq_len", tokens_per_tile_);
  if (files[kProcessorFile]["image_seq_len"] != tokens_per_tile_) {
    Settings(files[kProcessorFile], folder / kProcessorFile)
        .Reject("image_seq_len", absl::StrCat("the model makes ", tokens_per_tile_, " tokens of a tile"));
  }

  // Transformers 5 saves the image settings inside the processor's, and reads them there first.
  const bool nested = files[kProcessorFile].value("image_processor", Json()).is_object();
  if (!nested && !files.contains(kPreprocessorFile)) {
    throw InputError(absl::StrCat(folder.string(), " has no ", kPreprocessorFile, ", which says how the model reads ",
                                  "images; Transformers' processor.save_pretrained writes those settings"));
  }
  Json& images = nested ? files[kProcessorFile]["image_processor"] : files[kPreprocessorFile];
  if (job.image_longest_edge)
    images.update({{"do_resize", true}, {"size", {{"longest_edge", *job.image_longest_edge}}}});
  if (job.do_image_splitting) images["do_image_splitting"] = *job.do_image_splitting;
  const Settings settings(images, folder / (nested ? kProcessorFile : kPreprocessorFile));
  tiling_ = ReadTiling(settings, tower);
  blank_ = ReadNormalization(settings);
  for (const auto& [name, content] : files.items()) files_[name] = content.dump();

  std::map<std::string, std::string> tokens = ReadNamedTokens(folder);
  mark_ = tokens.emplace("image_token", "<image>").first->second;
  border_token_ = tokens.emplace("fake_image_token", "<fake_token_around_image>").first->second;
  whole_image_token_ = tokens.emplace("global_image_token", "<global-img>").first->second;
}

TileGrid ImageProcessor::Plan(std::string_view file) const { return PlanTiles(InspectImage(file), tiling_); }

Tiles ImageProcessor::Read(const Image& image) const {
  Tiles tiles = blank_;
  try {
    tiles.pixels = CutTiles(DecodeImage(*image.file), tiling_);
  } catch (const InputError& error) {
    throw InputError(absl::StrCat("an image of ", image.file->size(), " bytes ", error.what(),
                                  ". `reins check --all-rows` finds its row"));
  }
  return tiles;
}

std::string ImageProcessor::Spell(const TileGrid& grid) const {
  std::string tile;
  for (int64_t i = 0; i < tokens_per_tile_; ++i) tile += mark_;
  std::string text;
  for (int64_t row = 1; row <= grid.rows; ++row) {
    for (int64_t column = 1; column <= grid.columns; ++column) {
      absl::StrAppend(&text, border_token_, "<row_", row, "_col_", column, ">", tile);
    }
    text += row < grid.rows ? "\n" : "\n\n";
  }
  return absl::StrCat(text, border_token_, whole_image_token_, tile, border_token_);
}

void ImageProcessor::Save(const fs::path& folder) const {
  for (const auto& [name, content] : files_) WriteJson(folder / name, Json::parse(content));
}

}  // namespace reins
