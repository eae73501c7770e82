#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace reins::jinja {

struct Token {
  enum class Kind : uint8_t {
    kText,
    kPrintBegin,      // {{
    kStatementBegin,  // {%
    kTagEnd,          // }} or %}
    kName,
    kString,  // With its escapes resolved.
    kInteger,
    kFloat,
    kOperator,
    kEnd,
  };

  Kind kind;
  std::string text;
  int line;
};

// Applies whitespace control, with trim_blocks and lstrip_blocks on. The last token is kEnd. Throws TemplateError.
std::vector<Token> Lex(std::string_view source);

}  // namespace reins::jinja
