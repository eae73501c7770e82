#pragma once

// Chat messages as JSON, in the form of Row::messages.

#include <string>

#include "base/json.h"

namespace reins {

Json MessageOf(const std::string& role, std::string content);
Json ListOf(Json item);
// The message must have one.
const std::string& RoleOf(const Json& message);

// The parts of a content that has images.
Json TextPartOf(std::string text);
Json EmptyImagePart();
bool IsImagePart(const Json& part);
bool HasImageParts(const Json& content);

}  // namespace reins
