reins_test(scheduler SOURCES forest_work_test.cpp scheduler_test.cpp USES reins_engine_plans)

reins_test(engine SOURCES attention_test.cpp engine_test.cpp kernels_test.cpp USES reins_engine reins_torch)
target_precompile_headers(engine_test PRIVATE <ATen/ATen.h> <gtest/gtest.h>)

add_executable(engine_probe engine_probe.cpp)
target_link_libraries(engine_probe PRIVATE reins_engine)
set_target_properties(engine_probe PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/tests/bin)

# `portable` makes a second set of programs, for REINS_BUILD_DIR, in which an H100 runs the kernels of all other GPUs.
if(REINS_WITH_CUDA)
  set(portable ${PROJECT_BINARY_DIR}/portable)
  add_library(without_hopper OBJECT EXCLUDE_FROM_ALL without_hopper.cpp)
  target_link_libraries(without_hopper PRIVATE reins_common reins_torch)
  add_executable(portable_worker EXCLUDE_FROM_ALL ${PROJECT_SOURCE_DIR}/workers/main.cpp)
  target_link_libraries(portable_worker PRIVATE without_hopper reins_workers reins_engine)
  set_target_properties(portable_worker PROPERTIES OUTPUT_NAME reins-worker RUNTIME_OUTPUT_DIRECTORY ${portable}/bin)
  add_executable(portable_probe EXCLUDE_FROM_ALL engine_probe.cpp)
  target_link_libraries(portable_probe PRIVATE without_hopper reins_engine)
  set_target_properties(portable_probe PROPERTIES
    OUTPUT_NAME engine_probe RUNTIME_OUTPUT_DIRECTORY ${portable}/tests/bin)
  set_target_properties(portable_worker portable_probe PROPERTIES EXPORT_COMPILE_COMMANDS OFF)  # Linted once.
  set(unchanged $<TARGET_FILE:reins>)
  if(TARGET reins-arrow)
    list(APPEND unchanged $<TARGET_FILE:reins-arrow>)
  endif()
  add_custom_target(portable COMMAND ${CMAKE_COMMAND} -E copy ${unchanged} ${portable}/bin)
  add_dependencies(portable portable_worker portable_probe)
endif()
