#include <array>
#include <cstdio>
// It needs FILE and size_t.
#include <jpeglib.h>

#include "data/images/formats.h"

namespace reins {
namespace {

using std::string_view_literals::operator""sv;

// Encoders write about ten. Each costs a pass over the whole image, however few bytes it has.
constexpr int kMostScans = 100;
constexpr int kMetadataMarker = JPEG_APP0 + 1;

[[noreturn]] void Fail(std::string_view cause) { ThrowDamagedImage("JPEG", cause); }

// Opens a file and reads up to its first pixels.
class JpegReader {
 public:
  explicit JpegReader(std::string_view file) : JpegReader() {
    jpeg_mem_src(&jpeg_, reinterpret_cast<const unsigned char*>(file.data()), file.size());
    jpeg_set_marker_processor(&jpeg_, kMetadataMarker, ReadMetadata);
    jpeg_read_header(&jpeg_, TRUE);
    header_.size = {.width = jpeg_.image_width, .height = jpeg_.image_height};
    if (Unread().rfind("\xFF\xD9") == std::string_view::npos) Fail(kCutShort);
  }
  ~JpegReader() { jpeg_destroy_decompress(&jpeg_); }
  JpegReader(const JpegReader&) = delete;
  JpegReader& operator=(const JpegReader&) = delete;

  const ImageHeader& header() const { return header_; }

  void Decode(Bitmap& bitmap) {
    const bool inks = jpeg_.out_color_space == JCS_CMYK;
    if (!inks) jpeg_.out_color_space = JCS_RGB;
    jpeg_start_decompress(&jpeg_);
    std::vector<uint8_t> ink_row(inks ? 4 * bitmap.size.width : 0);
    for (int64_t y = 0; y < bitmap.size.height; ++y) {
      JSAMPROW row = inks ? ink_row.data() : bitmap.Row(y);
      jpeg_read_scanlines(&jpeg_, &row, 1);
      if (inks) MixInks(ink_row, bitmap.Row(y));
    }
  }

 private:
  // Apart, so that the destructor runs if the other constructor throws.
  JpegReader() {
    jpeg_.err = jpeg_std_error(&errors_);
    errors_.error_exit = [](j_common_ptr jpeg) {
      std::array<char, JMSG_LENGTH_MAX> cause{};
      jpeg->err->format_message(jpeg, cause.data());
      Fail(cause.data());
    };
    errors_.output_message = [](j_common_ptr) {};  // Warnings are common in real photographs, and Pillow reads on.
    jpeg_create_decompress(&jpeg_);
    jpeg_.client_data = this;
    jpeg_.progress = &progress_;
    progress_.progress_monitor = [](j_common_ptr jpeg) {
      if (reinterpret_cast<j_decompress_ptr>(jpeg)->input_scan_number > kMostScans) Fail("it has over 100 scans");
    };
  }

  std::string_view Unread() const {
    return {reinterpret_cast<const char*>(jpeg_.src->next_input_byte), jpeg_.src->bytes_in_buffer};
  }

  static boolean ReadMetadata(j_decompress_ptr jpeg) {
    auto& reader = *static_cast<JpegReader*>(jpeg->client_data);
    const std::string_view rest = reader.Unread();
    if (rest.size() < 2) Fail(kCutShort);
    const size_t length = (static_cast<uint8_t>(rest[0]) << 8) | static_cast<uint8_t>(rest[1]);  // These two included.
    if (length < 2 || length > rest.size()) Fail(kCutShort);
    const std::string_view data = rest.substr(2, length - 2);
    if (data.starts_with("Exif\0\0"sv) && reader.header_.exif.empty()) reader.header_.exif = data;
    if (data.starts_with("http://ns.adobe.com/xap/1.0/")) reader.header_.xmp = data;
    jpeg->src->skip_input_data(jpeg, static_cast<int64_t>(length));
    return TRUE;
  }

  // By Adobe's convention 0 is full ink.
  static void MixInks(const std::vector<uint8_t>& inks, uint8_t* colors) {
    for (size_t i = 0; i < inks.size(); i += 4) {
      const int light = inks[i + 3];
      for (size_t ink = i; ink < i + 3; ++ink) *colors++ = light - ((((255 - inks[ink]) * light) + 127) / 255);
    }
  }

  jpeg_decompress_struct jpeg_{};
  jpeg_error_mgr errors_{};
  jpeg_progress_mgr progress_{};
  ImageHeader header_;
};

}  // namespace

ImageHeader ReadJpegHeader(std::string_view file) { return JpegReader(file).header(); }

void DecodeJpeg(std::string_view file, Bitmap& bitmap) { JpegReader(file).Decode(bitmap); }

}  // namespace reins
