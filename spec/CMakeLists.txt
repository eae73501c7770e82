reins_library(spec
  SOURCES batch.cpp
  USES reins_base)

add_subdirectory(config)
