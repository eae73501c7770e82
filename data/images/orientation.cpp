#include "data/images/orientation.h"

#include <cstring>
#include <optional>

namespace reins {
namespace {

using std::string_view_literals::operator""sv;

// EXIF is a TIFF file, whose first directory is a count and then entries: a tag, a type, a count and a value.
std::optional<uint32_t> ExifOrientation(std::string_view tiff) {
  constexpr std::string_view kPrefix = "Exif\0\0"sv;
  constexpr uint32_t kTag = 0x0112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  while (tiff.starts_with(kPrefix)) tiff.remove_prefix(kPrefix.size());
  const bool big_endian = tiff.starts_with("MM");
  if (!big_endian && !tiff.starts_with("II")) return std::nullopt;
  const auto number = [&](size_t at, size_t bytes) {
    uint32_t value = 0;
    for (size_t i = 0; i < bytes && at + bytes <= tiff.size(); ++i) {
      value = (value << 8) | static_cast<uint8_t>(tiff[at + (big_endian ? i : bytes - 1 - i)]);
    }
    return value;
  };
  const size_t directory = number(4, 4);
  for (size_t i = 0; i < number(directory, 2); ++i) {
    const size_t entry = directory + 2 + (i * kEntryBytes);
    if (entry + kEntryBytes > tiff.size()) break;
    if (number(entry, 2) == kTag) return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return std::nullopt;
}

uint32_t XmpOrientation(std::string_view xmp) {
  for (const std::string_view start : {"tiff:Orientation=\"", "tiff:Orientation>"}) {
    const size_t at = xmp.find(start);
    if (at != std::string_view::npos && at + start.size() < xmp.size()) return xmp[at + start.size()] - '0';
  }
  return 1;
}

}  // namespace

Orientation::Orientation(std::string_view exif, std::string_view xmp) {
  const uint32_t code = ExifOrientation(exif).value_or(XmpOrientation(xmp));
  transposed_ = code >= 5 && code <= 8;
  from_right_ = code == 2 || code == 3 || code == 7 || code == 8;
  from_bottom_ = code == 3 || code == 4 || code == 6 || code == 7;
}

ImageSize Orientation::Apply(ImageSize stored) const {
  return transposed_ ? ImageSize{.width = stored.height, .height = stored.width} : stored;
}

Bitmap Orientation::Apply(Bitmap stored) const {
  if (!transposed_ && !from_right_ && !from_bottom_) return stored;
  Bitmap upright(Apply(stored.size));
  const auto [width, height] = stored.size;
  for (int64_t y = 0; y < height; ++y) {
    for (int64_t x = 0; x < width; ++x) {
      std::memcpy(transposed_ ? upright.At(y, x) : upright.At(x, y),
                  stored.At(from_right_ ? width - 1 - x : x, from_bottom_ ? height - 1 - y : y), Bitmap::kChannels);
    }
  }
  return upright;
}

}  // namespace reins
