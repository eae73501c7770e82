#pragma once

#include <string_view>

#include "data/images/bitmap.h"

namespace reins {

// How a camera was held: what must be done to the stored pixels to show them upright.
class Orientation {
 public:
  // From the first of the two blocks of metadata that has one. Either may be empty or damaged, and then says nothing.
  Orientation(std::string_view exif, std::string_view xmp);

  ImageSize Apply(ImageSize stored) const;
  Bitmap Apply(Bitmap stored) const;

 private:
  bool transposed_ = false;
  bool from_right_ = false;  // These two are of the stored image.
  bool from_bottom_ = false;
};

}  // namespace reins
