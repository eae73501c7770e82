reins_library(text
  SOURCES
    added_tokens.cpp bpe.cpp chat_template.cpp pre_tokenizer.cpp regex.cpp tokenizer.cpp tokenizer_config.cpp
    tokenizer_file.cpp unicode.cpp
    jinja/evaluator.cpp jinja/filters.cpp jinja/globals.cpp jinja/lexer.cpp jinja/meter.cpp jinja/methods.cpp
    jinja/operators.cpp jinja/parser.cpp jinja/predicates.cpp jinja/printing.cpp jinja/strings.cpp jinja/value.cpp
  USES reins_base absl::flat_hash_map PkgConfig::PCRE2 PkgConfig::UTF8PROC simdjson::simdjson)
target_compile_definitions(reins_text PRIVATE PCRE2_CODE_UNIT_WIDTH=8)
