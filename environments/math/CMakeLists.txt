# All but judges.cpp, which belongs to reins_environments: functions of text, with no config and no threads.
reins_library(math
  SOURCES
    answer.cpp boxes.cpp characters.cpp choices.cpp dapo.cpp equations.cpp equivalence.cpp evaluator.cpp
    expression.cpp extraction.cpp formulas.cpp jaccard.cpp latex.cpp lexer.cpp number.cpp parser.cpp prose.cpp
    rational.cpp regions.cpp units.cpp verify.cpp
  USES absl::inlined_vector absl::strings OpenSSL::Crypto PkgConfig::UTF8PROC)
