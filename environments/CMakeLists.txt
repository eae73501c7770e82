add_subdirectory(math)

reins_library(environments
  SOURCES environment.cpp math/judges.cpp
  USES reins_base reins_math)
