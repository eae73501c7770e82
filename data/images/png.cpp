#include <absl/cleanup/cleanup.h>
#include <png.h>
#include <zlib.h>

#include <cstring>
#include <functional>
#include <new>
#include <utility>

#include "base/error.h"
#include "data/images/formats.h"

namespace reins {
namespace {

constexpr size_t kSignatureBytes = 8;
constexpr size_t kFieldBytes = 4;  // A chunk is its length, its type, its data, and a checksum of the last two.

[[noreturn]] void Fail(std::string_view cause) { ThrowDamagedImage("PNG", cause); }

const png_byte* Bytes(std::string_view text) { return reinterpret_cast<const png_byte*>(text.data()); }
uint32_t Field(std::string_view at) { return png_get_uint_32(Bytes(at)); }

struct Chunk {
  std::string_view type;
  std::string_view data;
  uint32_t checksum = 0;
};

// libpng would have to inflate the pixels to reach the chunks after them, where an orientation may be.
void ForEachChunk(std::string_view file, const std::function<void(const Chunk&)>& visit) {
  file.remove_prefix(kSignatureBytes);
  for (Chunk chunk; chunk.type != "IEND"; file.remove_prefix(chunk.data.size() + (3 * kFieldBytes))) {
    if (file.size() < 3 * kFieldBytes || Field(file) > file.size() - (3 * kFieldBytes)) Fail(kCutShort);
    chunk.type = file.substr(kFieldBytes, kFieldBytes);
    chunk.data = file.substr(2 * kFieldBytes, Field(file));
    chunk.checksum = Field(file.substr((2 * kFieldBytes) + chunk.data.size()));
    visit(chunk);
  }
}

void ReadFromMemory(png_structp png, png_bytep bytes, size_t count) {
  auto& rest = *static_cast<std::string_view*>(png_get_io_ptr(png));
  if (rest.size() < count) Fail(kCutShort);
  std::memcpy(bytes, rest.data(), count);
  rest.remove_prefix(count);
}

// Of other 16-bit images Pillow keeps the high byte, but it takes plain grey for a number, and clips that to 255.
void ClipDeepGrey(png_structp /*png*/, png_row_infop row, png_bytep samples) {
  for (size_t i = 0; i < row->width * Bitmap::kChannels; ++i) {
    samples[i] = samples[2 * i] > 0 ? UINT8_MAX : samples[(2 * i) + 1];
  }
}

}  // namespace

ImageHeader ReadPngHeader(std::string_view file) {
  ImageHeader header;
  bool first = true;
  bool has_pixels = false;
  ForEachChunk(file, [&](const Chunk& chunk) {
    if (std::exchange(first, false)) {
      if (chunk.type != "IHDR" || chunk.data.size() < 2 * kFieldBytes) Fail("it does not begin with its header");
      header.size = {.width = Field(chunk.data), .height = Field(chunk.data.substr(kFieldBytes))};
    }
    has_pixels = has_pixels || chunk.type == "IDAT";
    if (chunk.type == "eXIf") header.exif = chunk.data;
    if (chunk.type == "iTXt" && chunk.data.starts_with("XML:com.adobe.xmp")) header.xmp = chunk.data;
  });
  if (!has_pixels) Fail("it has no pixels");
  return header;
}

void VerifyPngChecksums(std::string_view file) {
  ForEachChunk(file, [](const Chunk& chunk) {
    if (chunk.type != "IHDR" && chunk.type != "PLTE" && chunk.type != "IDAT") return;
    if (crc32_z(0, Bytes(chunk.type), kFieldBytes + chunk.data.size()) != chunk.checksum) Fail("a checksum is wrong");
  });
}

void DecodePng(std::string_view file, Bitmap& bitmap) {
  png_structp png = png_create_read_struct(
      PNG_LIBPNG_VER_STRING, nullptr, [](png_structp, const char* cause) { Fail(cause); },
      [](png_structp, const char* /*warning*/) {});
  png_infop info = png_create_info_struct(png);
  const absl::Cleanup destroy = [&] { png_destroy_read_struct(&png, &info, nullptr); };
  if (info == nullptr) throw std::bad_alloc();
  png_set_read_fn(png, &file, ReadFromMemory);
  // Compressed text and colour profiles can be bombs of their own.
  png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, nullptr, -1);
  png_read_info(png, info);

  png_set_expand(png);
  png_set_strip_alpha(png);
  png_set_gray_to_rgb(png);
  if (png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY && png_get_bit_depth(png, info) == 16) {
    png_set_read_user_transform_fn(png, ClipDeepGrey);
    png_set_user_transform_info(png, nullptr, 8, Bitmap::kChannels);
  } else {
    png_set_strip_16(png);
  }
  const int passes = png_set_interlace_handling(png);
  png_read_update_info(png, info);
  REINS_CHECK(std::cmp_equal(png_get_rowbytes(png, info), bitmap.RowBytes()));
  for (int pass = 0; pass < passes; ++pass) {
    for (int64_t y = 0; y < bitmap.size.height; ++y) png_read_row(png, bitmap.Row(y), nullptr);
  }
}

}  // namespace reins
