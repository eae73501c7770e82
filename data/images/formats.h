#pragma once

// The file formats behind image_file.h. Each gives an image as it is stored, whichever way up that is.

#include <string_view>

#include "data/images/bitmap.h"

namespace reins {

// Its views are of the file.
struct ImageHeader {
  ImageSize size;
  std::string_view exif;
  std::string_view xmp;
};

ImageHeader ReadPngHeader(std::string_view file);
ImageHeader ReadJpegHeader(std::string_view file);
ImageHeader ReadWebpHeader(std::string_view file);

void VerifyPngChecksums(std::string_view file);

// The bitmap has the header's size.
void DecodePng(std::string_view file, Bitmap& bitmap);
void DecodeJpeg(std::string_view file, Bitmap& bitmap);
void DecodeWebp(std::string_view file, Bitmap& bitmap);

[[noreturn]] void ThrowDamagedImage(std::string_view format, std::string_view cause);
inline constexpr std::string_view kCutShort = "it is cut short";

}  // namespace reins
