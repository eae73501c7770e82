reins_library(environments
  SOURCES
    environment.cpp
    math/candidates.cpp math/dapo.cpp math/extraction.cpp math/latex.cpp math/math_environment.cpp
    math/multi_reward_environment.cpp math/number.cpp math/rational.cpp math/truth.cpp
  USES reins_base OpenSSL::Crypto)
