#pragma once

#include <string>

#include "data/text/jinja/syntax.h"
#include "data/text/jinja/value.h"

namespace reins::jinja {

// Runs a parsed template, whose work, recursion and output are bounded. Throws TemplateError, with the line.
std::string Render(const Node& root, Dict variables);

}  // namespace reins::jinja
