#pragma once

#include <string_view>

#include "data/text/jinja/syntax.h"

namespace reins::jinja {

// Throws TemplateError, with the line, for bad syntax and for a tag that is not implemented.
Node Parse(std::string_view source);

}  // namespace reins::jinja
