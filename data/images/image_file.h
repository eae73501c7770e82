#pragma once

// PNG, JPEG and WebP files, read as Pillow reads them for Hugging Face's libraries. Any thread may call these.
// Failures throw InputError with a message that reads on from a name, as in "is a GIF; save it as ...".

#include <string_view>

#include "data/images/bitmap.h"

namespace reins {

// Pillow's limit against files that are small until they are decoded.
inline constexpr int64_t kMostImagePixels = 89'478'485;
inline constexpr int64_t kLongestImageSide = 65'535;

// The size that DecodeImage would give. It decodes no pixel, and takes microseconds. It refuses other formats, a size
// over the limits and a file that is cut short, but cannot see all damage inside the compressed data.
ImageSize InspectImage(std::string_view file);

// Finds such damage where the format has checksums, as PNG does. It reads the whole file, but decodes nothing.
void VerifyImageChecksums(std::string_view file);

// Turned upright as its EXIF or XMP says. Alpha is dropped, colour profiles are not applied, and an animation gives its
// first frame.
Bitmap DecodeImage(std::string_view file);

}  // namespace reins
