# All but judges.cpp, which belongs to reins_environments: functions of text, with no config and no threads.
reins_library(math
  SOURCES
    candidates.cpp characters.cpp choices.cpp dapo.cpp extraction.cpp jaccard.cpp latex.cpp number.cpp rational.cpp
    truth.cpp verify.cpp
  USES absl::strings OpenSSL::Crypto PkgConfig::UTF8PROC)
