#pragma once

#include <string_view>

#include "data/text/jinja/syntax.h"

namespace reins::jinja {

inline constexpr size_t kMaxSourceBytes = size_t{1} << 20U;

// Throws TemplateError, with the line, for bad syntax and for a tag that is not implemented.
Node Parse(std::string_view source);

}  // namespace reins::jinja
