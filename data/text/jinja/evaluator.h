#pragma once

#include <string>
#include <vector>

#include "data/text/jinja/meter.h"
#include "data/text/jinja/syntax.h"
#include "data/text/jinja/value.h"
#include "data/text/text_span.h"

namespace reins::jinja {

struct Output {
  std::string text;
  // For each watched value, the most that one pass of a loop over it wrote straight into the text.
  std::vector<TextSpan> spans;
};

// Runs a parsed template, whose work, memory, recursion and output are bounded. Throws TemplateError, with the line.
// `watched` are dicts that the variables hold.
Output Render(const Node& root, Dict variables, const List& watched = {}, size_t max_work = kMaxWork);

}  // namespace reins::jinja
