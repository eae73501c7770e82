#include "data/images/image_file.h"

#include <absl/strings/str_cat.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "data/images/formats.h"
#include "data/images/orientation.h"

namespace reins {
namespace {

using std::string_view_literals::operator""sv;

struct Format {
  const char* name;
  size_t signature_at;
  std::string_view signature;
  ImageHeader (*read_header)(std::string_view) = nullptr;  // Null for one that is known only to be named in an error.
  void (*decode)(std::string_view, Bitmap&) = nullptr;
  void (*verify)(std::string_view) = nullptr;
};

constexpr std::array kFormats{
    Format{"a PNG", 0, "\x89PNG\r\n\x1A\n", ReadPngHeader, DecodePng, VerifyPngChecksums},
    Format{"a JPEG", 0, "\xFF\xD8\xFF", ReadJpegHeader, DecodeJpeg},
    Format{"a WebP", 8, "WEBPVP8", ReadWebpHeader, DecodeWebp},
    Format{"a GIF", 0, "GIF8"},
    Format{"a BMP", 0, "BM"},
    Format{"a TIFF", 0, "II*\0"sv},
    Format{"a TIFF", 0, "MM\0*"sv},
    Format{"a PDF", 0, "%PDF"},
    Format{"a HEIC, an AVIF or a video", 4, "ftyp"},
    Format{"a Git LFS pointer, which `git lfs pull` replaces by the file", 0, "version https://git-lfs"},
};

const Format& FormatOf(std::string_view file) {
  const auto* format = std::ranges::find_if(kFormats, [&](const Format& candidate) {
    return file.substr(std::min(file.size(), candidate.signature_at)).starts_with(candidate.signature);
  });
  if (format != kFormats.end() && format->decode != nullptr) return *format;
  const char* unknown = file.empty() ? "empty" : "not an image of a known format";
  throw InputError(absl::StrCat("is ", format == kFormats.end() ? unknown : format->name, "; use PNG, JPEG or WebP"));
}

ImageHeader ReadHeader(std::string_view file) {
  const ImageHeader header = FormatOf(file).read_header(file);
  const auto [width, height] = header.size;
  if (std::min(width, height) < 1 || std::max(width, height) > kLongestImageSide || width * height > kMostImagePixels) {
    throw InputError(absl::StrCat("is ", width, " x ", height, " pixels; use from 1 to ", kLongestImageSide,
                                  " a side, and at most ", kMostImagePixels, " in all"));
  }
  return header;
}

}  // namespace

void ThrowDamagedImage(std::string_view format, std::string_view cause) {
  throw InputError("is a damaged " + std::string(format) + " file: " + std::string(cause));
}

ImageSize InspectImage(std::string_view file) {
  const ImageHeader header = ReadHeader(file);
  return Orientation(header.exif, header.xmp).Apply(header.size);
}

void VerifyImageChecksums(std::string_view file) {
  if (const auto verify = FormatOf(file).verify) verify(file);
}

Bitmap DecodeImage(std::string_view file) {
  const ImageHeader header = ReadHeader(file);
  Bitmap stored(header.size);
  FormatOf(file).decode(file, stored);
  return Orientation(header.exif, header.xmp).Apply(std::move(stored));
}

}  // namespace reins
