add_subdirectory(code)
add_subdirectory(external)
add_subdirectory(math)

reins_library(environments
  SOURCES environment.cpp judge_pool.cpp replay.cpp math/judges.cpp
    code/code_environment.cpp puzzle/puzzle_judge.cpp vision/vision_judge.cpp
  USES reins_spec reins_external reins_math reins_sandbox PkgConfig::UTF8PROC)
