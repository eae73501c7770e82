#pragma once

#include "data/images/bitmap.h"

namespace reins {

// Lanczos resampling, with the very bytes that Pillow 13 gives.
Bitmap Resample(Bitmap source, ImageSize size);

}  // namespace reins
