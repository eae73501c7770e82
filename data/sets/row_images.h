#pragma once

// The images of a row: bytes, data URIs or paths, in a column of their own or inside its messages.

#include <string>

#include "base/json.h"
#include "data/sets/row_reader.h"

namespace reins {

// Reads and checks them, adds them to the row, and leaves a part {"type": "image"} for each in the messages. Those of
// the column take the places of parts that hold no image, or else of "<image>" in the text, or else lead the question.
void TakeImages(const RowReader& reader, const ImageColumn& column, const std::string& field, Json& messages,
                NewRow& row);

// With null for the bytes of each image. Paths stay.
Json WithoutImageData(const Json& value);

}  // namespace reins
