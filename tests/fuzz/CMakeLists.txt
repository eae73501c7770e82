reins_library(fuzz_targets SOURCES targets.cpp
  USES reins_checks reins_math reins_recipe reins_test_support reins_text)

if(REINS_FUZZ)
  reins_library(test_support SOURCES ../support/files.cpp USES reins_base)
  add_executable(reins-fuzz main.cpp)
  target_link_libraries(reins-fuzz PRIVATE reins_fuzz_targets)
  target_link_options(reins-fuzz PRIVATE -fsanitize=fuzzer)
else()
  # Compiled but not linked, so that it cannot rot.
  reins_library(fuzz_main SOURCES main.cpp)
  target_compile_options(reins_fuzz_targets PRIVATE -O0)
  reins_test(fuzz SOURCES fuzz_test.cpp USES reins_fuzz_targets)
  reins_test(limits SOURCES limits_test.cpp USES reins_checks reins_math reins_recipe reins_text)
endif()
