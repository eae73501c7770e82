#include <webp/demux.h>

#include <cstring>
#include <memory>

#include "data/images/formats.h"

namespace reins {
namespace {

WebPData DataOf(std::string_view file) { return {reinterpret_cast<const uint8_t*>(file.data()), file.size()}; }

std::string_view FindChunk(const WebPDemuxer* parts, const char* type) {
  WebPChunkIterator found;
  if (WebPDemuxGetChunk(parts, type, 1, &found) == 0) return {};
  const std::string_view chunk(reinterpret_cast<const char*>(found.chunk.bytes), found.chunk.size);
  WebPDemuxReleaseChunkIterator(&found);
  return chunk;
}

}  // namespace

ImageHeader ReadWebpHeader(std::string_view file) {
  const WebPData data = DataOf(file);
  const std::unique_ptr<WebPDemuxer, decltype(&WebPDemuxDelete)> parts(WebPDemux(&data), WebPDemuxDelete);
  if (!parts) ThrowDamagedImage("WebP", "it is cut short, or its header is wrong");
  return {.size = {.width = WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_WIDTH),
                   .height = WebPDemuxGetI(parts.get(), WEBP_FF_CANVAS_HEIGHT)},
          .exif = FindChunk(parts.get(), "EXIF"),
          .xmp = FindChunk(parts.get(), "XMP ")};
}

// The decoder of animations also reads a still image, as one frame.
void DecodeWebp(std::string_view file, Bitmap& bitmap) {
  const WebPData data = DataOf(file);
  const std::unique_ptr<WebPAnimDecoder, decltype(&WebPAnimDecoderDelete)> decoder(WebPAnimDecoderNew(&data, nullptr),
                                                                                   WebPAnimDecoderDelete);
  uint8_t* with_alpha = nullptr;
  int time = 0;
  if (!decoder || WebPAnimDecoderGetNext(decoder.get(), &with_alpha, &time) == 0) {
    ThrowDamagedImage("WebP", "its pixels cannot be decoded");
  }
  for (size_t i = 0; i < bitmap.pixels.size(); i += Bitmap::kChannels, with_alpha += Bitmap::kChannels + 1) {
    std::memcpy(&bitmap.pixels[i], with_alpha, Bitmap::kChannels);
  }
}

}  // namespace reins
